import os
import tempfile

# Before LeRobot is imported, so that no test reaches the Hub or the user's cache.
os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=tempfile.mkdtemp())
