shardbag_add_objects(shardbag_runtime
  SOURCES
    batch_splitter.cpp
    census.cpp
    embeddings.cpp
    message_layout.cpp
    model.cpp
    owner.cpp
    requester.cpp
    settings.cpp
    size_exchange.cpp
    step.cpp
    table_store.cpp
  LINK MPI::MPI_CXX PkgConfig::xxhash)
