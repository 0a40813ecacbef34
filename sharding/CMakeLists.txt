shardbag_add_objects(shardbag_sharding
  SOURCES json_input.cpp plan_file.cpp planners.cpp specs.cpp
  LINK nlohmann_json::nlohmann_json PkgConfig::xxhash)
