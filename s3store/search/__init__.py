"""Finding words and phrases in an archive.

| Module | Does |
|---|---|
| `words` | Turns text into words, the same way for a query, a scan and the index |
| `query` | Parses a query, and tells whether and where a text matches it |
| `items` | Gives an item's kind, and the tags that filters look up |
| `terms` | The stored form of a part's index of terms, and looking terms up in it |
| `terms_writer` | Builds and merges such an index. Only this module needs pyarrow. |
| `candidates` | Takes the items that the parts' indexes suggest, newest first |
| `finder`, `hits` | Check candidates and changed records, and make a page of hits |

The index only suggests where to look. Every hit comes from reading the record itself.
"""
