"""moto's server, with four patches where it differs from AWS."""

import json

from moto import server
from moto.cloudformation import parsing
from moto.events.models import EventsBackend, Rule
from moto.iam.models import IAMBackend


def patch_method(owner):
    """Replace owner's function of the same name. The new one gets the old as its first argument."""

    def install(new):
        old = getattr(owner, new.__name__)
        setattr(owner, new.__name__, lambda *args, **kwargs: new(old, *args, **kwargs))

    return install


@patch_method(parsing)
def clean_json(old, *args):
    """CloudFormation leaves AWS::NoValue out of a list; moto keeps a null."""
    value = old(*args)
    return [item for item in value if item is not None] if isinstance(value, list) else value


@patch_method(Rule)
def send_to_targets(old, rule, *args, **kwargs):
    """A schedule matches no event; in moto it matches all."""
    if not rule.scheduled_expression:
        old(rule, *args, **kwargs)


@patch_method(EventsBackend)
def create_archive(old, *args):
    """In a template, an archive's pattern is an object; moto takes only a string."""
    return old(*(json.dumps(arg) if isinstance(arg, dict) else arg for arg in args))


@patch_method(IAMBackend)
def create_policy(old, backend, *args, **kwargs):
    """In a template, a managed policy may be JSON text; moto encodes that a second time."""
    document = json.loads(kwargs.get("policy_document", "null"))
    if isinstance(document, str):
        kwargs["policy_document"] = document
    return old(backend, *args, **kwargs)


server.main()
