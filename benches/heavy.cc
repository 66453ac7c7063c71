// Ordinary C++ whose debug info is mostly inlined templates. The benchmark links many copies of it.
#include <algorithm>
#include <map>
#include <regex>
#include <string>
#include <vector>

namespace {
struct Entry {
    std::string name;
    std::vector<int> counts;
};

// Being local, each copy of what is made from it stays in the program.
struct Traits : std::regex_traits<char> {};
}

int heavy(const std::string &pattern, const std::vector<std::string> &lines) {
    std::basic_regex<char, Traits> wanted(pattern);
    std::map<std::string, Entry> found;
    for (const auto &line : lines)
        if (std::regex_search(line, wanted)) found[line].counts.push_back(line.size());
    std::vector<Entry> sorted;
    for (auto &entry : found) sorted.push_back(entry.second);
    std::sort(sorted.begin(), sorted.end(), [](auto &a, auto &b) { return a.counts < b.counts; });
    return sorted.size();
}
