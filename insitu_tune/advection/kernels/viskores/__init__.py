"""The `viskores` kernel: the RK4 worklet of Viskores or VTK-m, on any of its devices."""
