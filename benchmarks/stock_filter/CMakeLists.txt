cmake_minimum_required(VERSION 3.18)
project(stock_filter CXX)

find_package(Viskores REQUIRED)
add_executable(stock_filter stock_filter.cxx)
target_link_libraries(stock_filter PRIVATE viskores::filter_flow)
# A conda prefix brings a newer libstdc++ than the system's, and its libraries need it.
target_link_directories(stock_filter PRIVATE "$<TARGET_FILE_DIR:viskores::cont>")
