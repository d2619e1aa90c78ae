ridgeline_add_module(axonn axonn.cpp module.cpp smt.cpp)
