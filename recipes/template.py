"""Pack the symmetric MNI152 template without loss.

python -m recipes.template DATA/heads/mni152/t1.nii.gz
"""

import sys

import numpy as np

import vqseg
from vqseg.imaging.registration.template import FILE, mni152

if __name__ == "__main__":
    template = vqseg.read_image(sys.argv[1])
    left = np.ascontiguousarray(template.array[: len(template.array) // 2 + 1])
    differences = np.diff(left, axis=1, prepend=np.uint8(0))
    np.savez_compressed(FILE, differences=differences, affine=template.affine)
    assert np.array_equal(mni152().array, template.array)
