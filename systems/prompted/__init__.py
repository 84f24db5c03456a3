"""Any chat model under a prompt, with no training."""

from systems.prompted.quadruples.system import PromptedExtractor
from systems.prompted.safety.system import PromptedGuard

SYSTEMS = (PromptedExtractor, PromptedGuard)
