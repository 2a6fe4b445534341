"""The U-Nets, which are trained together on a stream of examples."""
