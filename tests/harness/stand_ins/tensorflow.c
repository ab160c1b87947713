/* A stand-in that makes TensorFlow's CPU build, which it is linked to, list two GPUs. Nodes that are
 * assigned to them still run on the CPU, by soft placement. */
int TF_DeviceListCount(const void *list) { return list ? 3 : 0; }
const char *TF_DeviceListType(const void *list, int index, void *status) { return list && status && index ? "GPU" : "CPU"; }
