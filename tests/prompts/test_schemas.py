import pytest

from draftset.prompts.schemas import parameters_schema


def with_one(spec, **more):
    return {"type": "object", "properties": {"x": spec}, **more}


@pytest.mark.parametrize(
    ("loose", "valid"),
    [
        ({"type": "dict"}, {"type": "object"}),
        (
            {"type": "tuple", "items": {"type": "float"}},
            {"type": "array", "items": {"type": "number"}},
        ),
        ({"type": "any", "description": "d"}, {"description": "d"}),
        ({"type": "List[int]"}, {"type": "array"}),
        ({"type": "Optional[str]"}, {"type": "string"}),
        ({"type": ["String", "str", "None"]}, {"type": ["string", "null"]}),
        ("int", {"type": "integer"}),
        ({"minimum": "3", "exclusiveMinimum": True}, {"minimum": 3}),
        ({"pattern": "(", "enum": "a"}, {}),
        ({"type": "string", "enum": None, "items": None}, {"type": "string"}),
    ],
)
def test_a_loose_schema_is_made_valid(loose, valid):
    assert parameters_schema(with_one(loose)) == with_one(valid)


def test_a_valid_schema_is_left_alone():
    spec = {"anyOf": [{"$ref": "#/$defs/p"}, {"const": None}], "default": {"type": "dict"}, "x-": 1}
    schema = with_one(spec, required=["x"], additionalProperties=False, **{"$defs": {"p": True}})
    assert parameters_schema(schema) == schema


def test_required_moves_from_a_property_to_its_object():
    assert parameters_schema(with_one({"required": True})) == with_one({}, required=["x"])


def test_bare_parameters_get_an_object_around_them():
    bare = {"type": {"type": "str"}, "page": {"type": "int, optional"}}
    properties = {"type": {"type": "string"}, "page": {"type": "integer"}}
    expected = {"type": "object", "properties": properties, "required": ["type"]}
    assert parameters_schema(bare) == expected
    assert parameters_schema(None) == {"type": "object", "properties": {}}
