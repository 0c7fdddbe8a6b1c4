import pytest

from draftset.errors import InputError
from draftset.recipe.loading import load_recipe

pytestmark = pytest.mark.slow


def resolve(project):
    from draftset.blocks.settings import resolve_blocks

    return resolve_blocks(load_recipe(project.recipe))


def test_blocks_fill_in_a_recipe_whose_own_keys_win(cli_project):
    from draftset.blocks import DraftsetServer, DraftsetStorage

    DraftsetServer(
        urls="http://gpu-box.example:8000/v1", concurrency=4, start_timeout="2m", api_key="hush"
    ).save("box", overwrite=True)
    DraftsetStorage(
        path="s3://drafts/a",
        endpoint_url="https://s3.example",
        access_key_id="hush-id",
        secret_access_key="hush-secret",
    ).save("drafts", overwrite=True)
    cli_project.set(
        server={"block": "box", "concurrency": 9}, output={"block": "drafts", "path": None}
    )
    recipe, secrets = resolve(cli_project)
    server = recipe.server
    assert (server.urls, server.start_timeout) == (["http://gpu-box.example:8000"], 120)
    assert (server.concurrency, recipe.output.path) == (9, "s3://drafts/a")
    assert secrets.api_key == "hush"
    assert secrets.storage_options == {"key": "hush-id", "secret": "hush-secret"}
    assert "hush" not in f"{recipe.model_dump_json()} {secrets!r}"

    cli_project.set(output={"path": "s3://drafts/b"})
    output = resolve(cli_project)[0].output
    assert (output.path, output.endpoint_url) == ("s3://drafts/b", "https://s3.example")


def test_a_missing_block_is_named(cli_project):
    cli_project.set(server={"block": "absent"})
    with pytest.raises(InputError, match=r"`server\.block` names 'absent'"):
        resolve(cli_project)


def save_as_the_ui_would(prefect_server, block, name, **data):
    """The UI checks a form against its schema only."""
    from tests.flows.watching import Api

    block.register_type_and_schema()
    ids = {"block_type_id": block._block_type_id, "block_schema_id": block._block_schema_id}
    document = {"name": name, "data": data} | {key: str(value) for key, value in ids.items()}
    Api(prefect_server.api_url).post("block_documents/", document)


def test_a_bad_value_in_a_block_is_named_and_no_secret_is_shown(cli_project, prefect_server):
    from draftset.blocks import DraftsetServer

    save_as_the_ui_would(prefect_server, DraftsetServer, "typo", args="--api-key hush")
    cli_project.set(server={"block": "typo"})
    with pytest.raises(InputError, match="args: leave out --api-key") as refusal:
        resolve(cli_project)
    assert "hush" not in str(refusal.value) and refusal.value.__cause__ is None


def test_a_key_pasted_with_a_line_break_works(cli_project, prefect_server):
    from draftset.blocks import DraftsetServer

    save_as_the_ui_would(prefect_server, DraftsetServer, "pasted", api_key=" hush\n")
    cli_project.set(server={"block": "pasted"})
    assert resolve(cli_project)[1].api_key == "hush"


@pytest.mark.parametrize(("path", "fault"), [("", "gives a path"), ("out", "absolute path")])
def test_a_storage_block_must_say_where(cli_project, path, fault):
    from draftset.blocks import DraftsetStorage

    DraftsetStorage(path=path).save("nowhere", overwrite=True)
    cli_project.set(output={"block": "nowhere", "path": None})
    with pytest.raises(InputError, match=fault):
        resolve(cli_project)
