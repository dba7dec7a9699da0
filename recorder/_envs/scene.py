"""A scene: a MuJoCo model as a zip file of its XML and assets, with only what a picture needs.

A compiled model loads in no other version of MuJoCo, and the XML does. A scene is data: it names no
file outside itself, and no plugin.
"""

import hashlib
import io
import os
import re
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from recorder._base.errors import InputError, require
from recorder._data.footage import LOOKS

MAX_BYTES = 64 * 10**6
_MAX_UNPACKED_BYTES = 4 * MAX_BYTES
_MAX_PIXELS = 2**28
_XML = "scene.xml"
_UNSEEN = (
    *("actuator", "sensor", "keyframe", "contact", "equality", "custom", "option", "size"),
    *("extension", "plugin"),
)
"""The elements that no picture depends on."""
_EXPANDED = ("include", "model", "attach", "replicate", "composite", "flexcomp")
"""The elements that MuJoCo has replaced by their contents when it writes XML."""
_FOLDERS = ("assetdir", "meshdir", "texturedir", "strippath")
_ASSET = re.compile(r"\d+\.(obj|stl|msh|png|ktx|skn|bin)")
_SUFFIXES = {"model/obj": "obj", "model/stl": "stl", "model/vnd.mujoco.msh": "msh"}
_SUFFIXES |= {"image/png": "png", "image/ktx": "ktx"}
_UNKNOWN_ATTRIBUTE = re.compile(r"unrecognized attribute: '(\w+)'\s+Element '(\w+)'")


class Scene(NamedTuple):
    """A packed model, and what a recording must know of it."""

    name: str
    """The SHA-256 of `data`."""
    data: bytes
    shapes: dict[str, tuple[int, ...]]
    """The shape of each field of a pose."""
    looks: dict[str, bytes]
    """Each of `LOOKS`, as the XML has it."""


def pack_scene(source: Any) -> Scene:
    """The scene of an XML file or an `MjSpec`, or InputError."""
    mujoco = require("mujoco", "mujoco")
    if not hasattr(getattr(mujoco, "MjSpec", None), "assets"):
        raise InputError(f"A scene needs MuJoCo 3.2.7, and this is {mujoco.__version__}.")
    if not isinstance(source, str | os.PathLike | mujoco.MjSpec):
        raise TypeError(
            f"scene is a {type(source).__name__}, expected the path of a MuJoCo XML file, or a "
            "mujoco.MjSpec. A compiled model would load in no other version of MuJoCo."
        )
    try:
        with warnings.catch_warnings(action="ignore"):  # they are about the env's own model
            if isinstance(source, mujoco.MjSpec):
                spec = source.copy()
                spec.assets = dict(source.assets)
            else:
                spec = mujoco.MjSpec.from_file(os.fspath(Path(source).expanduser().absolute()))
            model = spec.compile()
            root = ElementTree.fromstring(spec.to_xml())
    except (ValueError, mujoco.FatalError) as error:
        raise InputError(f"MuJoCo cannot load the scene: {_one_line(error)}.") from None
    files = _gather_assets(root, spec, model)
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if child.tag not in _UNSEEN]
    files[_XML] = ElementTree.tostring(root)
    data = _zipped(files)
    _opened(data)
    shapes = {"qpos": (model.nq,), "mocap_pos": (model.nmocap, 3), "mocap_quat": (model.nmocap, 4)}
    looks = {name: getattr(model, name).tobytes() for name in LOOKS}
    return Scene(hashlib.sha256(data).hexdigest(), data, shapes, looks)


def _gather_assets(root: Element, spec: Any, model: Any) -> dict[str, bytes]:
    """The files that the XML names. It gets their new names, which have no folder."""
    folders: dict[str, str] = {}
    for compiler in root.iter("compiler"):
        folders |= {name: compiler.attrib.pop(name, "") for name in _FOLDERS}
    names: dict[bytes, str] = {}
    for element in root.iter():
        if element.get("type") == "sdf":  # a plugin's shape, of which the model has a mesh
            element.set("type", "mesh")
        if element.tag == "light" and element.get("type") == "directional":
            del element.attrib["type"]
            element.set("directional", "true")  # as every version spells it
        kind = element.attrib.pop("content_type", "")
        folder = folders.get("texturedir" if element.tag == "texture" else "meshdir", "")
        keys = [key for key in element.attrib if key.startswith("file")]
        is_made = element.tag == "mesh" and element.find("plugin") is not None
        for key in ["file"] if is_made else keys:
            file = element.get(key, "")
            data = None if is_made else _asset(spec, folder, file)
            suffix = _SUFFIXES.get(kind) or Path(file).suffix[1:].lower()
            if element.tag == "mesh" and not (data and suffix in ("obj", "stl", "msh")):
                data, suffix = _as_obj(element, model), "obj"
            if data is None:
                raise InputError(f"The scene's file {file} was not found: put it into spec.assets.")
            suffix = suffix if _ASSET.fullmatch(f"0.{suffix}") else "bin"
            if suffix == "bin" and kind:
                element.set("content_type", kind)
            element.set(key, names.setdefault(data, f"{len(names)}.{suffix}"))
    return {name: data for data, name in names.items()}


def _asset(spec: Any, folder: str, file: str) -> bytes | None:
    """A file as MuJoCo finds it: among the spec's assets, also by its last name; or on the disk."""
    assets, path = spec.assets, Path(folder, file)
    alike = (name for name in assets if Path(name).name.lower() == path.name.lower())
    if name := next((name for name in (str(path), file, *alike) if name in assets), None):
        return bytes(assets[name])
    path = Path(spec.modelfiledir, path)
    return path.read_bytes() if path.is_file() else None


def _as_obj(element: Element, model: Any) -> bytes:
    """A mesh from the compiled model, for one of a plugin, or of a model attached from afar."""
    mesh, turn = model.mesh(element.get("name")).id, np.zeros(9)

    def part(values: str, kind: str) -> Any:
        first, count = (getattr(model, f"mesh_{kind}{end}")[mesh] for end in ("adr", "num"))
        return getattr(model, f"mesh_{values}")[first : first + count]

    require("mujoco", "mujoco").mju_quat2Mat(turn, model.mesh_quat[mesh])
    for name in ("scale", "refpos", "refquat"):  # the compiler has applied them
        element.attrib.pop(name, None)
    text, faces = io.BytesIO(), part("face", "face") + 1
    np.savetxt(
        text, part("vert", "vert") @ turn.reshape(3, 3).T + model.mesh_pos[mesh], "v %g %g %g"
    )
    if model.mesh_texcoordadr[mesh] < 0:
        np.savetxt(text, faces, "f %d %d %d")
    else:
        np.savetxt(text, part("texcoord", "texcoord") * [1, -1] + [0, 1], "vt %g %g")
        corners = np.stack([faces, part("facetexcoord", "face") + 1], axis=2).reshape(-1, 6)
        np.savetxt(text, corners, "f %d/%d %d/%d %d/%d")
    return text.getvalue()


def _zipped(files: dict[str, bytes]) -> bytes:
    """The same files give the same bytes, so that all processes name a scene alike."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 3)
    return data.getvalue()


def load_scene(data: bytes) -> Any:
    """The `MjModel` of a packed scene, or InputError."""
    mujoco = require("mujoco", "mujoco")
    root, files = _opened(data)
    while True:
        try:
            return mujoco.MjModel.from_xml_string(ElementTree.tostring(root, "unicode"), files)
        except (ValueError, mujoco.FatalError) as error:
            # An older MuJoCo does not know all that a newer one writes, such as a colour space.
            found = _UNKNOWN_ATTRIBUTE.search(str(error))
            elements = [x for x in root.iter(found[2]) if found[1] in x.attrib] if found else []
            if not (found and elements):
                said = f"MuJoCo {mujoco.__version__} cannot load the scene: {_one_line(error)}."
                raise InputError(said) from None
            for element in elements:
                del element.attrib[found[1]]


def _opened(data: bytes) -> tuple[Element, dict[str, bytes]]:
    """The XML and the assets of a scene, or InputError if it is too large or is not just data."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            size = sum(each.file_size for each in archive.infolist())
            if len(data) > MAX_BYTES or size > _MAX_UNPACKED_BYTES:
                raise InputError(
                    f"it takes {len(data) / 1e6:,.0f} MB, and {size / 1e6:,.0f} MB unpacked, "
                    f"expected at most {MAX_BYTES / 1e6:.0f} and {_MAX_UNPACKED_BYTES / 1e6:.0f}"
                )
            files = {x.filename: archive.open(x).read(x.file_size) for x in archive.infolist()}
        root = ElementTree.fromstring(files.pop(_XML))
        _check(root, files)
    except (
        ValueError,
        KeyError,
        SyntaxError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(f"The scene is refused: {_one_line(error)}.") from None
    return root, files


def _check(root: Element, files: dict[str, bytes]) -> None:
    if root.tag != "mujoco" or not all(map(_ASSET.fullmatch, files)):
        raise InputError("it holds more than a MuJoCo model and its assets")
    pixels = 0
    for element in root.iter():
        if element.tag.lower() in (*_UNSEEN, *_EXPANDED):
            raise InputError(f"it has the element <{element.tag}>")
        for key, value in element.attrib.items():
            is_outside = key.startswith("file") and value not in files
            is_decoded = key == "content_type" and not value.startswith("image/vnd.mujoco.")
            if is_outside or is_decoded or key in (*_FOLDERS, "plugin"):
                raise InputError(f"its {key}={value!r:.80} points outside it")
        for sides in (("width", "height"), ("nrow", "ncol")):
            if element.tag in ("texture", "hfield"):
                pixels += abs(int(element.get(sides[0], 0)) * int(element.get(sides[1], 0)))
    if pixels > _MAX_PIXELS:
        raise InputError(f"its textures have {pixels:,} pixels, expected at most {_MAX_PIXELS:,}")


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split()).rstrip(".")
