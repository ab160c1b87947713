/* A stand-in that makes TensorFlow's CPU build, which it is linked to, list two GPUs. Nodes that are
 * assigned to them still run on the CPU, by soft placement. */
int TF_DeviceListCount(const void *list) { return list ? 3 : 0; }
const char *TF_DeviceListType(const void *list, int index, void *status) { return list && status && index ? "GPU" : "CPU"; }

void *TF_NewBufferFromString(const void *bytes, unsigned long length);
void *TF_GetRegisteredKernelsForOp(const char *op, void *status) { return op && status ? TF_NewBufferFromString("\022\003GPU", 5) : 0; }
