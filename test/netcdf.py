"""Tests NetCDF input and output: xarray writes the inputs, and reads the outputs.

The only argument is the path of the `halocline` program. netcdf.rs runs this in a scratch folder.
"""

import subprocess
import sys

import netCDF4
import numpy as np
import xarray as xr

RANDOM = np.random.default_rng(1)
LON, LAT, LEVEL = np.arange(7) * 2.5, 60 - np.arange(6) * 5.0, [300, 500, 850]
COPY = "stencil s(in u, out v) { v = u }"


def run(program, status=0):
    words = ["run", "-", "--target", "interp", "--inputs", "in.nc", "--outputs", "out.nc"]
    done = subprocess.run(
        [sys.argv[1], *words], input=program, capture_output=True, text=True, check=False
    )
    assert done.returncode == status, done.stderr
    return (None if status else xr.load_dataset("out.nc")), done.stderr


def grid(names=("level", "lat", "lon")):
    values = RANDOM.uniform(200, 300, (3, 6, 7))
    return xr.DataArray(values, dict(zip(names, [LEVEL, LAT, LON], strict=True)), names)


def same(found, expected):
    assert found.dims == expected.dims, (found.dims, expected.dims)
    for name in expected.dims:
        np.testing.assert_array_equal(found[name], expected[name])
    np.testing.assert_array_equal(found, expected)


def test_our_own_file_has_coordinates():
    first = xr.load_dataset("first.nc")
    assert first.v.dims == ("k", "j", "i") and first.on.dtype == bool
    assert first.n.encoding["dtype"] == np.int64 and list(first.n.isnull()) == [0, 0, 0, 0, 1]
    assert list(first.j) == list(range(-2, 6)) and first.step == 1
    assert first.q.shape == (2, 3, 5, 8) and first.q.dtype == np.float32


def test_dimensions_in_any_order_and_format_share_their_halos():
    program = "stencil s(in u, in c[i, j], out v, dt) { v = dt * (u[i+1] - c[i-1, j-1]) }"
    for form in ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT"]:
        for order in [("level", "lat", "lon"), ("lon", "level", "lat")]:
            u, c = grid().transpose(*order), grid().isel(level=0, drop=True).T
            u.attrs["units"] = "K"
            xr.Dataset({"u": u, "c": c}, attrs={"dt": 0.5}).to_netcdf("in.nc", format=form)
            out, said = run(program)
            assert "i = lon, j = lat, k = level" in said and out.u.units == "K", said
            same(out.v, 0.5 * (u.shift(lon=-1) - c.shift(lon=1, lat=1)))
            same(out.c, c)
            assert out.dt == 0.5 and out.v.time == 1


def test_attributes_go_before_names_and_position_comes_last():
    program = "stencil s(inout u) { u += real(i + 10 * j + 100 * k) }"
    k, j, i = np.indices((3, 6, 7))
    u = grid(("x", "b", "c"))
    u.x.attrs["positive"], u.b.attrs["units"], u.c.attrs["axis"] = "down", "degrees_north", "X"
    u.T.to_dataset(name="u").to_netcdf("in.nc")
    same(run(program)[0].u, (u + (i + 10 * j + 100 * k)).T)
    xr.Dataset({"u": (("a", "b", "c"), u.values)}).to_netcdf("in.nc")
    np.testing.assert_array_equal(run(program)[0].u, u.values + (i + 10 * j + 100 * k))
    xr.Dataset({"u": (("a", "b"), np.eye(2)), "v": (("b", "a"), np.eye(2))}).to_netcdf("in.nc")
    assert "the dimension `b` is i in `u`, but j in `v`" in run(COPY, status=1)[1]


def test_a_packed_reanalysis_gives_its_last_time():
    times = np.array(["2020-01-01", "2020-01-02"], "datetime64[ns]")
    u = xr.concat([grid(), grid()], "time").assign_coords(time=times).isel(level=0, drop=True)
    u[1, 2, 3:5] = np.nan
    for kind in [np.float32, np.float64]:
        packing = {"scale_factor": kind(0.003), "add_offset": kind(250), "_FillValue": -32767}
        encoding = {"u": {"dtype": "int16", "zlib": True, **packing}}
        u.to_dataset(name="u").to_netcdf("in.nc", encoding=encoding, unlimited_dims="time")
        out, said = run(COPY)
        same(out.v, xr.load_dataset("in.nc").u[-1])
        assert "last record of time" in said and "scale_factor" not in out.u.encoding
        assert "at 2 of 42 points, first at [time 1, lat 2, lon 3]" in said, said


def test_unsigned_bytes_and_fill_values():
    with netCDF4.Dataset("in.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("x", 3)
        file.createVariable("a", "i1", "x")[:] = [-1, -127, 5]
        file["a"]._Unsigned = "true"
        file.createVariable("b", "f4", "x")[:2] = [0.1, 1e20]
        file["b"].setncattr("missing_value", 1e20)
        file.createVariable("n", "i2", "x")[:2] = [1, 2]
        file.createVariable("text", "S1", "x")
    out, said = run("stencil s(inout a[i]: i16, inout b[i]) { a += 1\n b *= 2 }")
    np.testing.assert_array_equal(out.a, [256, 130, 6])
    np.testing.assert_array_equal(out.b, [2 * float(np.float32(0.1)), np.nan, np.nan])
    assert "at 2 of 3 points, first at [x 1]" in said and list(out.x) == [0, 1, 2]
    assert "fill value at [x 2]" in run("stencil s(inout n[i]: i32) { n += 1 }", status=1)[1]
    assert "holds no numbers" in run("stencil s(inout text[i]) { text += 1 }", status=1)[1]


def test_data_dimensions_single_points_and_other_coordinates():
    q = xr.concat([grid(), grid()], "tracer").expand_dims(member=[7]).transpose(..., "tracer")
    q = q.assign_coords(area=grid().isel(level=0, drop=True))
    q.to_dataset(name="q").to_netcdf("in.nc")
    out, _ = run("stencil s(inout q[i, j, k, 2], in lat[j], out w) { q[1] = q[0]\n w = lat }")
    same(out.q, q.isel(tracer=[0, 0]))
    same(out.w, q.lat.broadcast_like(grid()))
    same(out.w.area, q.area)


def test_our_own_file_goes_on_after_xarray_has_saved_it():
    program = "stencil s(inout u, in c) { u += c * u[i+1] }"
    xr.Dataset({"u": grid(), "c": grid()}).to_netcdf("in.nc")
    out, _ = run(program)
    for changed in [out, out.isel(lon=slice(0, 4)), out.pad(lon=2, mode="edge")]:
        changed.to_netcdf("in.nc")
        again, _ = run(program)
        expected = (changed.u + changed.c * changed.u.shift(lon=-1)).fillna(changed.u)
        np.testing.assert_array_equal(again.u, expected)
        assert again.time == 2


for name, test in list(globals().items()):
    if name.startswith("test_"):
        test()
