"""When this process began to read the package's source. A file that changed later may differ from what runs."""

import time

AT = time.time()
