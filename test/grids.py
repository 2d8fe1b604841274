"""Tests NetCDF input on the grids of real models, such as WRF, ROMS and MOM6, against NumPy.

The only argument is the path of the `halocline` program. netcdf.rs runs this in a scratch folder.
"""

import subprocess
import sys
from pathlib import Path

import netCDF4
import numpy as np
from numpy.testing import assert_array_equal

RANDOM = np.random.default_rng(1)
NAN = np.nan


def write(**variables):
    """Writes in.nc. Each variable is (dimensions, values) or (dimensions, values, attributes)."""
    with netCDF4.Dataset("in.nc", "w") as file:
        for name, (dimensions, values, *attributes) in variables.items():
            values, dimensions = np.asarray(values), dimensions.split()
            for dimension, size in zip(dimensions, values.shape, strict=True):
                if dimension not in file.dimensions:
                    file.createDimension(dimension, size)
            variable = file.createVariable(name, values.dtype, dimensions)
            variable[...] = values
            variable.setncatts(dict(*attributes))


def attempt(program, flags, status):
    words = f"run - --target interp {flags}".split()
    done = subprocess.run(
        [sys.argv[1], *words], input=program, capture_output=True, text=True, check=False
    )
    assert done.returncode == status, done.stderr
    return done.stderr


def read(path):
    file = netCDF4.Dataset(path, memory=Path(path).read_bytes())
    file.set_auto_mask(False)
    return file


def run(program, flags=""):
    attempt(program, f"--inputs in.nc --outputs out.nc --overwrite {flags}", 0)
    return read("out.nc")


def refused(program, *phrases, flags=""):
    said = attempt(program, f"--inputs in.nc {flags}", 1)
    assert all(phrase in said for phrase in phrases), said


def expect(variable, dimensions, values, padding=0):
    assert variable.dimensions == tuple(dimensions.split()), variable.dimensions
    assert_array_equal(variable[...], np.pad(values, padding, constant_values=NAN))


def test_wrf_has_a_face_west_of_each_cell():
    u, t = RANDOM.random(7), RANDOM.random(6)
    write(U=("west_east_stag", u), T=("west_east", t))
    head = "stencil s(in U[i], in T[i], out r[i])"
    expect(
        run(head + "{ r = U * (T[i-1] + T) }")["r"],
        "west_east_stag",
        u[1:-1] * (t[:-1] + t[1:]),
        1,
    )
    advection = (u[1:-2] + u[2:-1]) * (t[2:] - t[:-2])
    expect(
        run(head + "{ r = (U + U[i+1]) * (T[i+1] - T[i-1]) }")["r"],
        "west_east",
        advection,
        1,
    )
    expect(
        run(head + "{ r = U * T[i-1] }", "--dims r=west_east_stag")["r"],
        "west_east_stag",
        u[1:] * t,
        (1, 0),
    )
    expect(
        run("stencil s(in U[i], out r[i]) { r = U[i+1] - U }")["r"],
        "west_east",
        np.diff(u),
    )
    refused(
        head + "{ r = (U[i-1] + U) * T }",
        "two ways",
        "--origin west_east_stag=1 --origin west_east=0",
    )
    out = run(
        head + "{ r = (U[i-1] + U) * T }",
        "--origin west_east_stag=1 --origin west_east=0",
    )
    expect(out["r"], "west_east", (u[:-1] + u[1:]) * t)


def test_roms_counts_faces_from_one_and_interfaces_from_zero():
    u, v, t = RANDOM.random((5, 5)), RANDOM.random((4, 6)), RANDOM.random((5, 6))
    w, salt = RANDOM.random(4), RANDOM.random(3)
    lon = ("eta_rho xi_rho", t, {"units": "degree_east"})
    grid = {"u": ("eta_u xi_u", u), "v": ("eta_v xi_v", v), "t": ("eta_rho xi_rho", t)}
    write(**grid, lon_rho=lon, w=("s_w", w), salt=("s_rho", salt))
    flux = "stencil s(in u[i, j], in t[i, j], out r[i, j]) { r = u * (t[i-1] + t) }"
    expect(run(flux)["r"], "eta_u xi_u", u * (t[:, :-1] + t[:, 1:]))
    head = "stencil s(in u[i, j], in v[i, j], out r[i, j])"
    out = run(head + "{ r = (u[i+1] - u) + (v[j+1] - v) }")
    expect(
        out["r"],
        "eta_rho xi_rho",
        np.diff(u, axis=1)[1:-1] + np.diff(v, axis=0)[:, 1:-1],
        1,
    )
    assert "lon_rho" in out["r"].coordinates
    refused(
        head + "{ r = (u - u[i-1]) + (v - v[j-1]) }",
        "by the file's indices",
        "by the model's",
    )
    out = run("stencil s(in w[k], in salt[k], out r[k]) { r = w * (salt + salt[k+1]) }")
    expect(out["r"], "s_w", w[1:-1] * (salt[:-1] + salt[1:]), 1)


def test_mom6_has_a_face_east_of_each_cell_in_either_memory():
    u, h = RANDOM.random(7), RANDOM.random(6)
    program = "stencil s(in u[i], in h[i], out r[i]) { r = u * (h + h[i+1]) }"
    for faces, padding in [(u, 1), (u[1:], (0, 1))]:
        write(u=("xq", faces), h=("xh", h))
        expect(run(program)["r"], "xq", u[1:-1] * (h[:-1] + h[1:]), padding)


def test_halos_on_dimensions_of_their_own_still_fit():
    u, c = RANDOM.random(8), RANDOM.random(6)
    program = "stencil s(in u[i], in c[i], out r[i]) { r = c * (u[i+1] - u[i-1]) }"
    for coordinates in [
        {},
        {"x": ("x", np.arange(6.0)), "x_halo": ("x_halo", np.arange(-1.0, 7))},
    ]:
        write(u=("x_halo", u), c=("x", c), **coordinates)
        expect(run(program)["r"], "x", c * (u[2:] - u[:-2]))


def test_grids_that_do_not_match_are_refused():
    a, north = RANDOM.random(5), np.arange(5.0)
    program = "stencil s(in a[j], in b[j], out r[j]) { r = a - b }"

    def grids(latitude):
        write(
            a=("lat", a),
            b=("latitude", a[::-1]),
            lat=("lat", north),
            latitude=("latitude", latitude),
        )

    grids(north + 10)
    refused(program, "different grids", "`b` on `latitude`, from 10 to 14")
    grids(north + 2)
    refused(program, "two ways", "--origin lat=2 --origin latitude=0")
    grids(north[::-1])
    refused(program, "opposite ways", "--axis latitude=-j", "--axis latitude=j")
    expect(run(program, "--axis latitude=j")["r"], "lat", a - a[::-1])
    out = run(program, "--axis latitude=-j")
    expect(out["r"], "lat", np.zeros(5))
    expect(out["b"], "latitude", a[::-1])
    attempt(program, "--inputs out.nc --outputs again.nc", 0)
    expect(read("again.nc")["r"], "lat", np.zeros(5))
    assert "j runs along latitude, falling from 4 to 0" in attempt(
        "stencil s(inout b[j]) { b += 1 }", "--inputs in.nc", 0
    )
    write(a=("y1", a), b=("y2", a))
    refused(program.replace("a - b", "a[j+1] - b[j-1]"), "with halos", "index by index")


def test_a_boundary_lies_at_the_ends_of_its_array():
    u, t = RANDOM.random(5), RANDOM.random(4)
    write(U=("west_east_stag", u), T=("west_east", t))
    head = "stencil s(in U[i], in T[i], out r[i]) { boundary periodic i"
    out = run(head + "\n r = (U[i+1] - U) * T[i-1] }")
    expect(out["r"], "west_east", (np.roll(u[:4], -1) - u[:4]) * np.roll(t, 1))
    program = head + " for T\n r = (U[i-1] + U[i+1]) * (T[i-1] + T) }"
    refused(program, "the boundary of `T` along i would lie inside its array", "--origin")
    overruled = program.replace("boundary", "boundary fixed i for T\n boundary")
    refused(overruled, "the boundary of `T` along i would lie inside its array")


def test_levels_and_records_of_two_dimensions_must_agree():
    a, program = RANDOM.random(3), "stencil s(in a[k], in b[k], out r[k]) { r = a - b }"
    pressure = ("lev", [500.0, 850, 1000], {"units": "hPa", "positive": "down"})
    height = ("z", [100.0, 1500, 5500], {"units": "m", "positive": "up"})
    write(a=("lev", a), b=("z", a[::-1]), lev=pressure, z=height)
    refused(program, "`z` runs up, and `lev` down")
    expect(run(program, "--axis z=-k")["r"], "lev", np.zeros(3))
    write(a=("bottom_top", a), b=("bottom_top_stag", np.ones(4)))
    refused(program, "`bottom_top_stag` is not", flags="--axis bottom_top=-k")
    hours = {"units": "hours since 2000-01-01"}
    times = {"time": ("time", [0.0, 6], hours), "time2": ("time2", [0.0, 6, 12], hours)}
    write(a=("time z", [a, a]), b=("time2 z", [0 * a, a, 0 * a]), **times)
    refused(program, "end at different times", "--record b=N")
    expect(run(program, "--record b=1")["r"], "z", np.zeros(3))


def test_origins_hold_in_our_own_outputs_too():
    a, program = RANDOM.random(5), "stencil s(in a[i], in b[i], out r[i]) { r = a - b }"
    write(a=("x", a), b=("x", 2 * a))
    run(program)
    attempt(
        program,
        "--inputs out.nc --origin a=i:1 --origin r=i:1 --origin b=i:0 --outputs again.npz",
        0,
    )
    assert_array_equal(np.load("again.npz")["r"][1:], a[1:] - 2 * a[:4])


def test_axes_are_found_or_stated_and_the_odd_array_is_blamed():
    t = RANDOM.random((2, 3, 4))
    slope = "stencil s(in t, out r) { r = t[k+1] - t }"
    write(t=("eta lat lon", t), p=("lat lon", t[0]))
    expect(run(slope)["r"], "eta lat lon", np.diff(t, axis=0), ((0, 1), (0, 0), (0, 0)))
    out = run(slope, "--axis lon=k --axis eta=i")
    expect(out["r"], "eta lat lon", np.diff(t, axis=2), ((0, 0), (0, 0), (0, 1)))
    refused(
        "stencil s(in t, in p, out r) { r = t * p }",
        "the array of `p`",
        "does not vary along k",
    )


def test_any_variable_and_record_can_be_read_and_brings_its_date():
    u = RANDOM.random((3, 4))
    time = ("time", [6.0, 12, 18], {"units": "hours since 2020-01-01"})
    write(time=time, **{"u-wind": ("time x", u)})
    with netCDF4.Dataset("in.nc", "a") as file:
        file.createGroup("sea").createVariable("level", "f8", "x")[:] = u[0]
    program = "stencil s(in u_wind[i], in old[i], out r[i]) { r = u_wind - old }"
    out = run(program, "--bind old=u-wind --record 1 --record old=-3")
    expect(out["r"], "x", u[1] - u[0])
    assert (
        out["time"][...] == 12
        and out["time"].units == time[2]["units"]
        and "time" in out["r"].coordinates
    )
    expect(run(program, "--bind old=/sea/level")["r"], "x", u[2] - u[0])
    refused(program, "no record 3, only 0 to 2", flags="--bind old=u-wind --record 3")
    refused(program, "did you mean `u-wind`", flags="--bind old=u-wnid")
    write(**{"u-wind": ("x", u[0]), "u.wind": ("x", u[1])})
    refused(program, "`u-wind` or `u.wind`")


def test_values_outside_the_valid_range_are_missing():
    short = np.array([10, 200, 3000], "i2")
    for values, attributes, expected in [
        (short, {"valid_min": np.int16(20)}, [NAN, 200, 3000]),
        (short.astype("f4"), {"valid_max": 200.0}, [10, 200, NAN]),
        (short, {"scale_factor": 0.5, "valid_range": short[:2]}, [5, 100, NAN]),
        (short, {"scale_factor": 0.5, "valid_range": [50.0, 2000.0]}, [NAN, 100, 1500]),
        (
            np.array([1, -6, -1], "i1"),
            {"_Unsigned": "true", "valid_range": np.array([0, -6], "i1")},
            [1, 250, NAN],
        ),
    ]:
        write(t=("x", values, attributes))
        out = run("stencil s(in t[i], out r[i]) { r = t }")
        expect(out["r"], "x", np.array(expected))
        assert np.isnan(out["t"]._FillValue) and np.isnan(out["r"]._FillValue)


def test_what_nothing_computed_is_missing():
    write(t=("x", np.ones(3)))
    program = (
        "stencil s(inout t[i], out r[i], out n[i]: i32) { t += 1\n at i in 1.. { r = t }\n n = 7 }"
    )
    out = run(program, "--steps 1 --every 1")
    expect(out["r"], "time x", np.array([[NAN, NAN, NAN], [NAN, 2, 2]]))
    assert_array_equal(out["n"][:], [[out["n"]._FillValue] * 3, [7] * 3])
    assert "_FillValue" not in run(program)["n"].ncattrs()


def test_outputs_carry_what_attributes_name():
    ones = np.ones((2, 3, 4))
    names = {
        "coordinates": "XLAT absent",
        "grid_mapping": "crs: x y",
        "cell_measures": "area: cells",
    }
    write(
        h=("Time y x", ones, names),
        XLAT=("Time y x", ones * [[[1]], [[2]]]),
        Times=("Time letters", np.array([list("ab"), list("cd")], "S1")),
        cells=("y x", ones[0]),
        crs=("", 0),
        x=("x", np.arange(4.0), {"bounds": "edges"}),
        edges=("x ends", np.ones((4, 2))),
        y=("y", np.arange(3.0), {"bounds": "absent"}),
    )
    out = run("stencil s(in h[i, j], out r[i, j]) { r = h[i+1] - h }")
    assert {"crs", "cells", "edges"} <= set(out.variables) and "bounds" not in out["y"].ncattrs()
    expect(out["XLAT"], "y x", 2 * ones[0])
    assert out["Times"][:].tobytes() == b"cd" and out["r"].coordinates.split()[0] == "XLAT"


def test_an_input_is_replaced_only_by_a_file_that_holds_all_of_it():
    program, in_place = "stencil s(inout u[i]) { u += 1 }", "--outputs ./in.nc"
    write(u=("x", [0.1, 0.2]))
    refused(program, "the precision of `u`", flags=in_place + " --precision f32")
    with netCDF4.Dataset("in.nc", "a") as file:
        file.createGroup("notes")
    refused(program, "the group `notes`", flags=in_place)
    write(u=("x", [0.1, 9], {"valid_max": 1.0}))
    refused(program, "the attribute `valid_max` of `u`", flags=in_place)
    write(u=("time x", np.ones((2, 2))))
    refused(program, "values of `u`", flags=in_place)
    write(
        u=("time x", np.ones((1, 2))),
        time=("time", [5.0], {"units": "days since 2000-01-01"}),
    )
    for steps in [1, 2]:
        attempt(program, f"--inputs in.nc {in_place}", 0)
        assert read("in.nc")["time"][...] == 5 and read("in.nc")["step"][...] == steps


def test_chunks_of_any_shape_are_read_whole():
    u = RANDOM.random((3, 900, 1000), "f4")
    with netCDF4.Dataset("in.nc", "w") as file:
        for name, size in zip("zyx", u.shape, strict=True):
            file.createDimension(name, size)
        file.createVariable("u", "f4", ("z", "y", "x"), chunksizes=(2, 700, 900))[:] = u
    program = "stencil s(in u, out r) { r = u[j+1] }"
    out = run(program, "--axis y=-j --precision f32")
    expect(out["r"], "z y x", u[:, :-1], ((0, 0), (1, 0), (0, 0)))


for name, test in list(globals().items()):
    if name.startswith("test_"):
        test()
