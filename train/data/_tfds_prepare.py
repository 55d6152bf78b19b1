"""A script that downloads and prepares one TFDS set. Its last line of output is JSON."""

import difflib
import json
import sys

import tensorflow_datasets as tfds


def prepare(name: str, root: str) -> dict[str, str]:
    tfds.core.visibility.set_availables([tfds.core.visibility.DatasetType.TFDS_PUBLIC])
    try:
        builder = tfds.builder(name, data_dir=root, file_format="array_record")
        print(f"Preparing tfds:{name} in {builder.data_dir}.", file=sys.stderr)
        builder.download_and_prepare()
    except tfds.core.DatasetNotFoundError:
        close = difflib.get_close_matches(name, tfds.list_builders(with_community_datasets=False))
        advice = f"Did you mean {' or '.join(close)}?" if close else "Check the name."
        return {"problem": f"TFDS has no data set {name}, and {root} holds none. {advice}"}
    except Exception as error:  # A set's own code may raise anything.
        if "tensorflow" in _missing_modules(error):
            return {
                "problem": f"Preparing tfds:{name} needs TensorFlow; reading it afterwards does "
                'not. Install the extra with `pip install ".[tensorflow]"` in a clone.'
            }
        return {
            "problem": f"tfds:{name} could not be prepared in {root}: {error}\nMend that, or set "
            "TFDS_DATA_DIR to a folder where it is already prepared as ArrayRecord."
        }
    return {"folder": str(builder.data_dir)}


def _missing_modules(error: BaseException | None) -> set[str | None]:
    """TFDS wraps errors in others, so the whole chain is searched."""
    if error is None:
        return set()
    here = {error.name} if isinstance(error, ModuleNotFoundError) else set()
    return here | _missing_modules(error.__cause__ or error.__context__)


if __name__ == "__main__":
    print("\n" + json.dumps(prepare(*sys.argv[1:])))
