"""`waybill topics`: what a Kafka administrator must make and grant."""

import shlex
from typing import Annotated

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, app
from waybill.cli.printing import print_json


@app.command()
def topics(
    replicas: Annotated[int, typer.Option(min=1, help="The replication factor.")] = 3,
    principal: Annotated[str, typer.Option(help="Whom the ACLs are for. By default, kafka.username.")] = "",
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Print the commands that make these settings' topics and ACLs. It contacts nothing."""
    from waybill.cli.wiring.topics import needed_acls, needed_topics
    from waybill.config.load import load_settings

    settings = load_settings(config)
    needed = needed_topics(settings, replicas)
    acls = needed_acls(settings, principal or f"User:{settings.kafka.username or 'waybill'}")
    if as_json:
        print_json({"topics": [each._asdict() for each in needed], "acls": [each._asdict() for each in acls]})
        return
    servers = settings.kafka.bootstrap_servers or "broker:9092"
    reach = ["--bootstrap-server", servers if isinstance(servers, str) else ",".join(servers)]
    print("# Arguments to this script, such as --command-config FILE, go to each command.\nset -e")
    for topic in needed:
        words = ["--create", "--if-not-exists", "--topic", topic.name, "--partitions", str(topic.partitions)]
        words += ["--replication-factor", str(topic.replicas)]
        words += [word for item in topic.configs.items() for word in ("--config", "=".join(item))]
        print(shlex.join(["kafka-topics.sh", *reach, *words]), '"$@"')
    for acl in acls:
        words = ["--add", "--allow-principal", acl.principal, "--resource-pattern-type", acl.pattern]
        words += [f"--{acl.resource}", acl.name]
        words += [word for operation in acl.operations for word in ("--operation", operation)]
        print(shlex.join(["kafka-acls.sh", *reach, *words]), '"$@"')
