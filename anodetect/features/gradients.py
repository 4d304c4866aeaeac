from typing import Any
Gradients: Any = None
