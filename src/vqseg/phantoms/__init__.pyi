from .brain import brain_phantom as brain_phantom
from .head import head_phantom as head_phantom
from .loop import loop_phantom as loop_phantom
from .phantom import Phantom as Phantom
from .speckle import lesion_phantom as lesion_phantom
from .speckle import region_phantom as region_phantom
