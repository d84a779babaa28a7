# What scripts/setup would install as root, for a machine where you are not. See docs/install.md.
name: baton
channels: [conda-forge, nodefaults]
dependencies:
  - ccache
  - cli11 >=2.1
  - cmake >=3.25
  - cppzmq
  - git
  - gmock
  - gxx 12.*
  - jq
  - libboost-devel >=1.81
  - libhwy
  - ninja
  - pip
  - pkg-config
  - python 3.11.*
  - spdlog
  - sqlite
  - sysroot_linux-64 2.34.*
  - yaml-cpp
