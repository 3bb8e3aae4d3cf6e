"""The main job: data in, findings out."""
