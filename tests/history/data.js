window.BENCHMARK_DATA = {
  "lastUpdate": 1769900000000,
  "repoUrl": "https://github.com/acme/kernels",
  "entries": {
    "Kernels": [
      {
        "commit": {"id": "1111111111111111111111111111111111111111", "timestamp": "2026-01-30T10:00:00-06:00", "message": "Tile it"},
        "date": 1769800000000,
        "tool": "customBiggerIsBetter",
        "benches": [
          {"name": "occupancy", "value": 81.5, "unit": "%"},
          {"name": "gemm", "value": "412.25", "range": "± 3", "unit": "TFlops"},
          {"name": "softmax", "value": null, "unit": "GB/s"}
        ]
      },
      {"commit": {"id": "1111111"}, "date": 1769850000000, "tool": "customBiggerIsBetter", "benches": []}
    ],
    "Loader": [
      {
        "commit": {"id": "2222222222222222222222222222222222222222", "tree_id": "3333333333333333333333333333333333333333"},
        "date": 1769900000000,
        "tool": "go",
        "benches": [
          {"name": "BenchmarkLoad", "value": 1520, "unit": "ns/op\t      48 B/op"},
          {"name": "BenchmarkLoad - ns/op", "value": 1520, "unit": "ns/op"},
          {"name": "BenchmarkLoad - B/op", "value": 48, "unit": "B/op"}
        ]
      }
    ]
  }
}
