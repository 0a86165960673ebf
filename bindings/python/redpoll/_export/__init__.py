"""Export from PyTorch. Importing anything here imports it."""
