shardbag_add_objects(shardbag_runtime
  SOURCES
    batch_splitter.cpp
    cache_budget.cpp
    census.cpp
    embeddings.cpp
    message_layout.cpp
    model.cpp
    owner.cpp
    pipeline.cpp
    requester.cpp
    row_cache.cpp
    settings.cpp
    size_exchange.cpp
    slot_pool.cpp
    step.cpp
    table_store.cpp
  LINK MPI::MPI_CXX)
