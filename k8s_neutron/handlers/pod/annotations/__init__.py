"""What pods ask of Neutron by annotation. The modules reading and groups do no I/O."""
