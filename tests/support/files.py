"""Looking into an archive that a broker is changing."""

import glob


def files_in(archive):
    """Those in its folders. Unlike `Path.glob`, this passes over a folder that is removed meanwhile."""
    return sorted(archive / name for name in glob.glob("*/*", root_dir=archive, include_hidden=True))  # noqa: PTH207
