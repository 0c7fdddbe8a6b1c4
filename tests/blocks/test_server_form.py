"""The server block's form in Prefect's UI, on a server that held the first release's schema."""

import json
import re
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from draftset.recipe.recipe import Recipe
from draftset.recipe.slurm import SlurmSettings
from tests.flows.watching import Api
from tests.rig import needs
from tests.rig.prefect_server import PrefectServer

pytestmark = pytest.mark.slow
PATIENCE = 90_000
ONE, TWO, THREE = (f"http://{name}.example:8000" for name in ("one", "two", "three"))
URLS, KEY, VARIABLE = (
    re.compile(f"^{label}") for label in ("Server URLs", "API key", "Variable to read the key")
)


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    """A server of its own, since the form is drawn from the schema that was registered last."""
    from prefect.events.worker import EventsWorker
    from prefect.settings import PREFECT_API_URL, temporary_settings

    from draftset.blocks import DraftsetServer

    fields = json.loads(Path(__file__).with_name("first_server_schema.json").read_text())
    home = tmp_path_factory.mktemp("upgraded")
    with PrefectServer(home, PREFECT_SERVER_REGISTER_BLOCKS_ON_START="false") as server:
        api = Api(server.api_url)
        kind = api.post("block_types/", {"name": "Draftset Server", "slug": "draftset-server"})
        ids = {"block_type_id": kind["id"]}
        ids["block_schema_id"] = api.post("block_schemas/", ids | {"fields": fields})["id"]
        data = {"urls": [ONE, TWO], "api_key_env": "MY_KEY", "api_key": ""}
        api.post("block_documents/", ids | {"name": "old", "data": data})
        with temporary_settings({PREFECT_API_URL: server.api_url}):
            DraftsetServer.register_type_and_schema()
            yield server
            EventsWorker.drain_all()  # or it would go on sending later tests' events here


@pytest.fixture
def page(upgraded):
    program = needs.program("chromium")
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        with closing(playwright.chromium.launch(executable_path=program, args=flags)) as browser:
            size = {"width": 1100, "height": 900}
            page = browser.new_page(base_url=upgraded.ui_url, viewport=size)
            page.set_default_timeout(PATIENCE)
            yield page


def with_block(name):
    from draftset.blocks.settings import resolve_blocks

    recipe = Recipe.model_validate({"model": {"id": "acme/tiny"}, "server": {"block": name}})
    return resolve_blocks(recipe)


def resolved(name):
    recipe, secrets = with_block(name)
    assert not recipe.server.launches
    return recipe.server.urls, secrets.api_key, recipe.server.api_key_env


def open_form(page, name):
    page.goto("/v2/blocks/catalog/draftset-server/create")
    page.get_by_label("Name", exact=True).fill(name)


def save(page):
    page.get_by_role("button", name="Save").click()
    page.wait_for_url(re.compile(r"/blocks/block/[\w-]+$"))
    return page.url.rpartition("/")[2]


def test_a_bare_url_and_the_key_are_typed_into_the_first_two_fields(page):
    open_form(page, "bare")
    first = [re.compile("^Name"), URLS, KEY]
    for label, title in zip(page.locator("form label").all(), first, strict=False):
        expect(label).to_have_text(title)
    page.get_by_label(URLS).fill(ONE)
    page.get_by_label(KEY).fill("hush")
    save(page)
    assert resolved("bare") == ([ONE], "hush", "")


def test_a_key_pasted_into_the_variables_field_too_is_never_shown(page, upgraded):
    open_form(page, "twice")
    page.get_by_label(URLS).fill(f"{ONE}, {TWO}/v1\n{THREE}\n")
    for label in (KEY, VARIABLE):
        page.get_by_label(label).fill("hush")
        expect(page.get_by_label(label)).to_have_attribute("type", "password")
    document = save(page)
    page.reload()  # the form lingers for a moment after the address has changed
    page.get_by_text(THREE).wait_for()
    assert "hush" not in page.content()
    assert "hush" not in str(Api(upgraded.api_url).get(f"block_documents/{document}"))
    assert resolved("twice") == ([ONE, TWO, THREE], "hush", "")


def test_a_block_saved_from_python_is_edited_in_the_form_and_keeps_its_variable(page):
    from draftset.blocks import DraftsetServer

    document = DraftsetServer(urls=[ONE, TWO], api_key_env="MY_KEY").save("coded", _sync=True)
    page.goto(f"/v2/blocks/block/{document}/edit")
    expect(page.get_by_label(URLS)).to_have_value(f"{ONE}, {TWO}", timeout=PATIENCE)
    page.get_by_label(URLS).fill(THREE)
    save(page)
    assert resolved("coded") == ([THREE], "", "MY_KEY")


def test_hosts_replicas_and_slurm_are_typed_into_the_form(page):
    open_form(page, "many")
    page.get_by_label(re.compile("^SSH hosts")).fill("a.example, b.example")
    page.get_by_label(re.compile("^Replicas")).fill("8")
    page.get_by_role("tab", name="Slurm").click()
    page.get_by_label(re.compile("^Partition")).fill("low")
    save(page)
    server = with_block("many")[0].server
    assert (server.ssh, server.replicas, server.gpus) == (["a.example", "b.example"], 8, None)
    assert server.slurm == SlurmSettings(partition="low")


def test_a_block_of_the_first_release_still_loads_and_can_be_saved_again(upgraded):
    from draftset.blocks import DraftsetServer

    assert resolved("old") == ([ONE, TWO], "", "MY_KEY")
    block = DraftsetServer.load("old")
    assert (block.urls, block.api_key_env) == ([ONE, TWO], "MY_KEY")
    document = block.save("old", overwrite=True)
    assert resolved("old") == ([ONE, TWO], "", "MY_KEY")
    assert "MY_KEY" not in str(Api(upgraded.api_url).get(f"block_documents/{document}"))
