"""With the SDK's own client, over standard input and output."""

import asyncio
import sys

from mcp import Client, StdioServerParameters


def ask(bay, calls, *options):
    async def session():
        arguments = ["-m", "loadbay", "-C", str(bay.folder), "mcp", *options]
        async with Client(StdioServerParameters(command=sys.executable, args=arguments)) as client:
            tools = (await client.list_tools()).tools
            assert all(tool.annotations.read_only_hint for tool in tools)
            return {tool.name for tool in tools}, [await client.call_tool(*call) for call in calls]

    return asyncio.run(session())


def text(answer):
    return "".join(part.text for part in answer.content)


def test_it_answers_without_the_contents_of_rows_unless_allowed(bay):
    bay.sql("CREATE TABLE t (id, name)")
    bay.sql("CREATE TRIGGER g BEFORE INSERT ON t BEGIN SELECT RAISE(ABORT, 'Zanzibar is unknown'); END")
    bay.feed({"id": {}, "name": {"max_length": 3}})
    bay.take("1,Zanzibar", "2,Bob")
    bay.take(header="Zanzibar,Oslo")
    before = bay.project.status()
    tools, (feeds, rules, check, files, problems, unknown) = ask(
        bay,
        [
            ("list_feeds", {}),
            ("get_rules", {"feed": "test"}),
            ("check_rows", {"feed": "test", "csv": "id,name\n3,Cy\n4,Diana\n"}),
            ("list_files", {}),
            ("list_problems", {}),
            ("get_rules", {"feed": "tset"}),
        ],
    )
    assert feeds.structured_content["result"][0]["rows"] == {"ERROR": 2} and "## Validations" in text(rules)
    assert [row["status"] for row in check.structured_content["rows"]] == ["READY", "ERROR"]
    assert [file["status"] for file in files.structured_content["result"]] == ["ERROR", "FAILED"]
    assert "expected at most 3 characters" in text(problems) and "Zanzibar" not in text(files) + text(problems)
    assert unknown.is_error and 'Did you mean "test"?' in text(unknown)
    assert "list_rows" not in tools and bay.project.status() == before

    _, (rows,) = ask(bay, [("list_rows", {"key": "1"})], "--show-rows")
    assert "Zanzibar" in text(rows)


def test_the_reason_of_a_file_at_the_gate_is_hidden_too(bay):
    bay.feed(gate={"checks": [{"name": "two", "expect": "count(*) = 2", "per": ["name"]}]})
    assert "Zanzibar" in bay.take("1,Zanzibar").files[0].gate
    assert "Zanzibar" not in text(ask(bay, [("list_files", {})])[1][0])
