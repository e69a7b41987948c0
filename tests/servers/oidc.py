"""An OpenID Connect provider that signs on whoever `claims` describes, and insists on PKCE and the client's secret."""

import json
import threading
import time
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from authlib.oauth2.rfc7636 import create_s256_code_challenge
from joserfc import jwt
from joserfc.jwk import RSAKey

CLIENT, SECRET = "loadbay", "s3cret"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        if url.path == "/authorize":
            server.asked = asked = dict(parse_qsl(url.query))
            back = urlencode({"code": "c", "state": server.state or asked["state"]})
            return self._answer(302, {}, Location=f"{asked['redirect_uri']}?{back}")
        if url.path == "/keys":
            return self._answer(200, {"keys": [server.key.as_dict(private=False)]})
        places = {"authorization_endpoint": "/authorize", "token_endpoint": "/token", "jwks_uri": "/keys", "issuer": ""}
        return self._answer(200, {name: server.url + path for name, path in places.items()})

    def do_POST(self):
        server, form = self.server, dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        is_ours = self.headers["Authorization"] == "Basic " + b64encode(f"{CLIENT}:{SECRET}".encode()).decode()
        if not is_ours or create_s256_code_challenge(form["code_verifier"]) != server.asked["code_challenge"]:
            return self._answer(400, {"error": "invalid_grant"})
        now = int(time.time())
        claims = {"iss": server.url, "aud": CLIENT, "iat": now, "exp": now + 60, "nonce": server.asked["nonce"]}
        token = jwt.encode({"alg": "RS256", "kid": "k"}, claims | server.claims, server.signer)
        return self._answer(200, {"access_token": "a", "token_type": "Bearer", "id_token": token})

    def _answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


def new_key():
    return RSAKey.generate_key(2048, {"kid": "k"})


class Provider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.state = f"http://127.0.0.1:{self.server_address[1]}", None
        self.key = self.signer = new_key()
        self.claims = {"sub": "7", "preferred_username": "sam", "groups": ["clerks", "chess"]}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
