import pytest

from tests.rig import needs


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = needs.program("chromium")
    with sync_playwright() as playwright:
        # No name resolves, so that the browser itself can call nobody.
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=program, args=flags)
