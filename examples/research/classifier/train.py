"""Train and score on the validation digits or, with `test`, score that net on the test digits."""

import os
import sys

import model
import torch
from sklearn.datasets import load_digits

seed = int(os.environ.get("JEPALAB_SEED", 0))
torch.manual_seed(seed)
pictures, labels = map(torch.tensor, load_digits(return_X_y=True))
pictures, net = pictures.float() / 16, model.build()
training, validation, test = slice(1000), slice(1000, 1400), slice(1400, None)

if is_test := sys.argv[1:] == ["test"]:
    net.load_state_dict(torch.load("net.pt"))
else:
    model.fit(net, pictures[training], labels[training])
    torch.save(net.state_dict(), "net.pt")

with torch.no_grad():
    rows = test if is_test else validation
    loss = torch.nn.functional.cross_entropy(net.eval()(pictures[rows]), labels[rows])
print(f"val_loss: {loss:.6f}")
