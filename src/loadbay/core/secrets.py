"""`${NAME}` in connection settings, and keeping secrets out of everything we say."""

import base64
import html
import json
import os
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from loadbay.errors import SetupError

_REFERENCE = re.compile(r"\$\{(\w+)\}")
_SECRET_OPTION = re.compile(r"pass|pwd|secret|token|key|sig|code", re.IGNORECASE)
_SHORTEST_MASKED_ANYWHERE = 6
# These patterns match the name of a variable, header or option, in the form that `_to_snake_case` gives.
_CREDENTIAL_NAME = re.compile(
    r"secret|token|passw|passphrase|credential|cookie|signature|^code$"
    r"|(?:^|_)(?:pass|pwd?|sig|sas|jwt|bearer|auth|authorization|authentication|(?:api|access|app|auth)?key)(?:_|$)"
)
_ADDRESS_NAME = re.compile(
    r"(?:^|_)(?:host|hostname|server|port|db|database|schema|dir|directory|folder|bucket|user|username|version"
    r"|(?:tenant|company|org|organization|env|environment|region|partition|shop|site)(?:_?(?:id|key|code|name))?)$"
)
_PLAIN_WORDS = re.compile(r"[a-z]{1,12}(?:/[a-z]{1,12})*")
_RANDOM_TOKEN = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[^\s{}]{20,}")

# Once a secret is known, it is masked in the messages of every feed until the process ends.
_patterns_by_secret: dict[str, re.Pattern[str]] = {}


def _build_character_pattern(character: str) -> str:
    """Return a pattern for `character` in plain text, in a URL (encoded once or twice), in JSON and in HTML."""
    if character.isascii() and character.isalnum():
        return character
    code_point = ord(character)
    literals = {character, html.escape(character), json.dumps(character)[1:-1], f"\\{character}"}
    if character == " ":
        literals.add("+")
    percent_encoded = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode(errors="replace"))
    escapes = rf"(?i:{percent_encoded}|\\u{code_point:04x}|&#x0*{code_point:x};|&#0*{code_point};)"
    alternatives = [escapes, *map(re.escape, sorted(literals, key=len, reverse=True))]
    return f"(?:{'|'.join(alternatives)})"


def _compile_secret(secret: str) -> re.Pattern[str]:
    pattern = "".join(map(_build_character_pattern, secret))
    if len(secret) < _SHORTEST_MASKED_ANYWHERE:
        return re.compile(rf"(?<!\w){pattern}(?!\w)")
    return re.compile(f"{pattern}|{re.escape(_encode_base64(secret))}")


def _encode_base64(text: str) -> str:
    return base64.b64encode(text.encode(errors="replace")).decode().rstrip("=")


def mask(text: str) -> str:
    """Replace each secret that `hide` was given, also in its encoded forms."""
    for secret in sorted(_patterns_by_secret, key=len, reverse=True):
        text = _patterns_by_secret[secret].sub("***", text)
    return text


def hide(secret: str) -> None:
    if secret and secret not in _patterns_by_secret:
        _patterns_by_secret[secret] = _compile_secret(secret)


def _to_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower()


def is_address_name(name: str) -> bool:
    """Return whether the variable, header or option `name` selects a destination, as DB_HOST or X-Tenant-Key does."""
    return bool(_ADDRESS_NAME.search(_to_snake_case(name)))


def is_credential_name(name: str) -> bool:
    """Return whether the variable, header or option `name` holds a credential, as ERP_TOKEN or X-Api-Key does."""
    return bool(_CREDENTIAL_NAME.search(_to_snake_case(name))) and not is_address_name(name)


def may_be_token(name: str, value: str) -> bool:
    """Return whether `value` may be a token, although its `name` is not that of a credential."""
    if len(value) < _SHORTEST_MASKED_ANYWHERE or _PLAIN_WORDS.fullmatch(value):
        return False
    return not is_address_name(name) or name.lower().endswith("key")


def _variable(name: str, setting: str) -> str:
    if name not in os.environ:
        raise SetupError(f"`{setting}` reads ${{{name}}}, but that environment variable is not set. Set it.")
    return os.environ[name]


def expand(text: str, setting: str) -> str:
    return _REFERENCE.sub(lambda match: _variable(match[1], setting), text)


def expand_secret(text: str, setting: str) -> str:
    for name in _REFERENCE.findall(text):
        hide(_variable(name, setting))
    secret = expand(text, setting)
    hide(secret)
    return secret


def expand_without_credentials(text: str, setting: str) -> str:
    """Like `expand`, but keep the reference to each variable that holds a credential."""

    def replace_reference(match: re.Match[str]) -> str:
        value = _variable(match[1], setting)
        if is_credential_name(match[1]) and "://" not in value:
            return match[0]
        return value

    return _REFERENCE.sub(replace_reference, text)


def hide_variables(text: str, setting: str, *, is_http: bool) -> None:
    """Hide the values of the variables in `text` that may be secrets.

    A variable that is named like a credential is always hidden. In an HTTP request (`is_http`) any other may be a
    token too, unless it is short, a plain word, or named like an address.
    """
    for name in _REFERENCE.findall(text):
        value = _variable(name, setting).strip()
        if is_credential_name(name) or (is_http and may_be_token(name, value)):
            hide(value)
            hide(unquote(value))


@dataclass(frozen=True)
class Url:
    """A connection setting with the environment filled in. A plain path has no scheme."""

    text: str = field(repr=False)
    scheme: str = ""
    path: str = ""
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    host: str = ""
    port: int | None = None
    options: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def origin(self) -> str:
        """The scheme, host and port, which name the server in messages and hold no secret."""
        return f"{self.scheme}://{self.host}{f':{self.port}' if self.port else ''}"


def _hide_url_secrets(url: Url, written: str, setting: str) -> None:
    """Hide the secrets of `url`. `written` is its text before the variables were expanded."""
    hide(url.password or "")
    for name, value in url.options.items():
        if _SECRET_OPTION.search(name) and (not is_address_name(name) or may_be_token(name, value)):
            hide(value)
    if url.scheme not in ("http", "https"):
        return
    if url.user:
        hide(_encode_base64(f"{url.user}:{url.password or ''}"))  # as in the Authorization header
    after_origin = re.sub(r"^(?:[^/]*://[^/?]*|\$\{\w+\})", "", written)
    hide_variables(after_origin, setting, is_http=True)
    # A variable may hold the whole URL, so that no name marks the token in it.
    for part in (*url.path.split("/"), *url.options.values()):
        if _RANDOM_TOKEN.fullmatch(part):
            hide(part)


def parse_url(written: str, setting: str) -> Url:
    """Fills in the variables and parses the URL. A variable for the user or password may hold `@` or `/`."""
    hide_variables(written, setting, is_http=False)
    if login := re.match(r"[\w+]+://[^/]*@", written):
        quoted = _REFERENCE.sub(lambda match: quote(_variable(match[1], setting), safe=""), login[0])
        written = quoted + written[login.end() :]
    text = expand(written, setting)
    if "://" not in text:
        return Url(text, path=text)
    try:
        parts = urlsplit(text)
        hosts = parts.netloc.rpartition("@")[2]
        has_several = "," in hosts and parts.scheme.startswith("postgres")  # libpq tries each of them
        port = None if has_several else parts.port
    except ValueError:
        raise SetupError(
            f"`{setting}` is not a valid URL. Check the port, and percent-encode the password or give it as ${{NAME}}."
        ) from None
    options = dict(parse_qsl(parts.query))
    password = None if parts.password is None else unquote(parts.password)
    user = None if parts.username is None else unquote(parts.username)
    scheme = parts.scheme.partition("+")[0]
    scheme = {"postgres": "postgresql", "mariadb": "mysql"}.get(scheme, scheme)
    url = Url(
        text,
        scheme,
        unquote(parts.path),
        user,
        password,
        unquote(hosts if has_several else parts.hostname or ""),
        port,
        options,
    )
    _hide_url_secrets(url, written, setting)
    return url
