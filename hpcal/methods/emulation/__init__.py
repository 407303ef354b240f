"""From stored runs to a posterior density, with an emulator in the model's place."""
