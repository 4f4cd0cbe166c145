// Runs launches of kernels/cpu.cpp in a process of their own, which may be an emulator's. See __init__.py.
//
// The file holds 64-bit numbers: the threads, the launches, the regions and the pointers; each region's size; and for
// each pointer its region and offset, and its target's. The regions follow, and are written back. The first holds the
// launches, and the second the workspace's struct.
#include <cstdio>
#include <cstdlib>

#include "cpu.cpp"

int main(int, char** arguments) {
    std::FILE* file = std::fopen(arguments[1], "r+b");
    const auto read = [&](void* to, size_t size) {
        if (std::fread(to, 1, size, file) != size) std::abort();
    };
    long head[4];
    read(head, sizeof head);
    std::vector<long> sizes(head[2]), pointers(4 * head[3]);
    read(sizes.data(), 8 * sizes.size());
    if (!pointers.empty()) read(pointers.data(), 8 * pointers.size());
    const long start = std::ftell(file);

    std::vector<char*> regions(sizes.size());  // each by itself, so that a sanitiser sees a step past its end
    for (size_t index = 0; index < sizes.size(); ++index) {
        if (posix_memalign(reinterpret_cast<void**>(&regions[index]), 64, sizes[index])) std::abort();
        read(regions[index], sizes[index]);
    }
    for (size_t at = 0; at < pointers.size(); at += 4) {
        const char* target = regions[pointers[at + 2]] + pointers[at + 3];
        std::memcpy(regions[pointers[at]] + pointers[at + 1], &target, sizeof target);
    }
    Crew crew(head[0]);
    edgefr_run(reinterpret_cast<Launch*>(regions[0]), head[1], &crew, reinterpret_cast<Workspace*>(regions[1]));

    std::fseek(file, start, SEEK_SET);
    for (size_t index = 0; index < sizes.size(); ++index) {
        std::fwrite(regions[index], 1, sizes[index], file);
        std::free(regions[index]);
    }
    return std::fclose(file);
}
