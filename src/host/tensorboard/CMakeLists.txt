find_path(BOOST_HEADERS boost/crc.hpp REQUIRED)

redpoll_layer(tensorboard USES base)
target_include_directories(redpoll_tensorboard SYSTEM PRIVATE ${BOOST_HEADERS})
