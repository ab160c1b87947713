"""Compares the server's protobuf definitions, had through gRPC reflection, with an official client's."""

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def _reflection_messages():
    """The few fields of the reflection protocol that are needed here, which spares a package."""
    file = descriptor_pb2.FileDescriptorProto(name="reflection.proto", syntax="proto3")
    field = descriptor_pb2.FieldDescriptorProto
    file.message_type.add(name="Request").field.add(name="symbol", number=4, type=field.TYPE_STRING)
    file.message_type[0].field.add(name="filename", number=3, type=field.TYPE_STRING)
    file.message_type.add(name="Files").field.add(
        name="files", number=1, type=field.TYPE_BYTES, label=field.LABEL_REPEATED
    )
    file.message_type.add(name="Response").field.add(
        name="found", number=4, type=field.TYPE_MESSAGE, type_name=".Files"
    )
    file.message_type[0].field.add(name="list_services", number=7, type=field.TYPE_STRING)
    # A service's entry is a message whose one field is its name, so `Files` can read both levels.
    file.message_type[2].field.add(name="services", number=6, type=field.TYPE_MESSAGE, type_name=".Files")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return (
        message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in ("Request", "Response")
    )


def reflect(server, *symbols):
    """The `FileDescriptorProto`s that define `symbols` on `server`, with all that they import."""
    request, response = _reflection_messages()
    files, wanted = {}, [request(symbol=symbol) for symbol in symbols]
    with grpc.insecure_channel(server.grpc_address) as channel:
        ask = channel.stream_stream(
            "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
            request.SerializeToString,
            response.FromString,
        )
        while wanted:
            asked = wanted.pop()
            (answer,) = ask(iter([asked]), timeout=30)
            assert answer.found.files, f"reflection does not know {asked}"
            for file in map(descriptor_pb2.FileDescriptorProto.FromString, answer.found.files):
                if file.name not in files:
                    files[file.name] = file
                    wanted += [request(filename=name) for name in file.dependency]
    return list(files.values())


def services(server):
    """The full names of the services that `server` lists."""
    request, response = _reflection_messages()
    with grpc.insecure_channel(server.grpc_address) as channel:
        ask = channel.unary_stream("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")
        (answer,) = ask(request(list_services="*").SerializeToString(), timeout=30)
    listing = response.FromString(answer).services
    return [type(listing).FromString(entry).files[0].decode() for entry in listing.files]


def official(*modules):
    """The same, for generated `*_pb2` modules."""
    files, wanted = {}, [module.DESCRIPTOR for module in modules]
    while wanted:
        file = wanted.pop()
        files[file.name] = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
        wanted += [other for other in file.dependencies if other.name not in files]
    return list(files.values())


def facts(files):
    """Maps the full name of every message, field, enum value and method to what matters on the wire.

    Compare two of these with `==`, or with `ours.items() <= theirs.items()` for a subset.
    """
    found = {}

    def visit(scope, messages, enums):
        for enum in enums:
            found.update({f"{scope}.{enum.name}.{value.name}": value.number for value in enum.value})
        for message in messages:
            name = f"{scope}.{message.name}"
            found[name] = "map entry" if message.options.map_entry else "message"
            for field in message.field:
                oneof = message.oneof_decl[field.oneof_index].name if field.HasField("oneof_index") else None
                found[f"{name}.{field.name}"] = (
                    field.number,
                    field.label,
                    field.type,
                    field.type_name,
                    oneof,
                )
            visit(name, message.nested_type, message.enum_type)

    for file in files:
        if file.package != "google.protobuf":
            visit(file.package, file.message_type, file.enum_type)
        for service in file.service:
            for method in service.method:
                signature = (
                    method.input_type,
                    method.output_type,
                    method.client_streaming,
                    method.server_streaming,
                )
                found[f"{file.package}.{service.name}.{method.name}"] = signature
    return found
