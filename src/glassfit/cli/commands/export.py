"""`glassfit export`: write a model as an ONNX graph."""

from pathlib import Path
from typing import Annotated

import typer

from glassfit.cli import console


def command(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A saved study or estimator.")],
    output: Annotated[
        str | None,
        typer.Option("-o", "--output", metavar="FILE", help="Where to write. By default, MODEL with .onnx."),
    ] = None,
    as_json: console.Json = False,
) -> None:
    """Write a model as an ONNX graph, to serve it without Python."""
    from glassfit.export.graph import describe, to_onnx
    from glassfit.runtime.atomic import check_output, write_bytes
    from glassfit.study.files import load

    loaded = load(model)
    path = str(Path(model).with_suffix(".onnx")) if output is None else output
    check_output(path, reads=[model])
    graph = to_onnx(loaded)
    content = graph.SerializeToString()
    write_bytes(path, content)
    ports = describe(graph)
    if as_json:
        console.print_json({"path": path, "size_bytes": len(content), **ports})
        return
    console.say(f"Wrote {path} ({len(content):,} bytes).")
    for side in ("inputs", "outputs"):
        rows = [[port["name"], port["type"], " x ".join(map(str, port["shape"]))] for port in ports[side]]
        console.table([side[:-1], "type", "shape"], rows)
    console.notice("The scoring guards stay behind: the graph gives no flags or notices about its input.")
