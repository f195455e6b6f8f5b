#include "kernels.h"

static PyMethodDef functions[] = {
    {"read_members", read_members, METH_VARARGS, NULL},
    {"scale_pixels", scale_pixels, METH_VARARGS, NULL},
    {"to_rgb", to_rgb, METH_VARARGS, NULL},
    {"to_planes", to_planes, METH_VARARGS, NULL},
    {"number_keys", number_keys, METH_VARARGS, NULL},
    {"cut_words", cut_words, METH_VARARGS, NULL},
    {"gather_ragged", gather_ragged, METH_VARARGS, NULL},
    {"pad_texts", pad_texts, METH_VARARGS, NULL},
    {"widen_audio", widen_audio, METH_VARARGS, NULL},
    {"crop_cells", crop_cells, METH_VARARGS, NULL},
    {"unfilter_png", unfilter_png, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
