extends: ddp
description: the weights split too
zero: 3
