"""Trains a small transformer for STEPS steps, and prints its last loss and its time for a step."""

import os
import sys
import time

import torch
from torch import nn

VOCABULARY, WIDTH, HEADS, LAYERS, BATCH, LENGTH = 8192, 512, 8, 6, 16, 256

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # which deterministic algorithms require
torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, batch_first=True)
encoder = nn.TransformerEncoder(layer, LAYERS)
model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), encoder, nn.Linear(WIDTH, VOCABULARY)).cuda()
optimizer = torch.optim.AdamW(model.parameters())

for _ in range(int(sys.argv[1])):
    start = time.perf_counter()
    tokens = torch.randint(VOCABULARY, (BATCH, LENGTH + 1)).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        logits = model(tokens[:, :-1])
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    last = loss.item()
print(last.hex(), time.perf_counter() - start)
