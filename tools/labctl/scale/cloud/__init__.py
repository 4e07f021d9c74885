"""As much of Keystone, Neutron and Octavia as the controller uses. Every change is instant."""
