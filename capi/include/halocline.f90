! libhalocline.so for Fortran 2018: the functions of halocline.h. docs/libraries.md is the manual.
!
! Each returns 0, or else `halocline_error` tells what went wrong. Points count from 0.

module halocline
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: halocline_stencil, halocline_argument, halocline_open, halocline_parse, halocline_halo
  public :: halocline_launch, halocline_compile, halocline_free, halocline_error

  integer, parameter :: max_rank = 15

  enum, bind(c)
    enumerator :: bool = 1, i8, i16, i32, i64, f32, f64
  end enum

  type :: halocline_stencil
    private
    type(c_ptr) :: handle = c_null_ptr
  end type

  ! halocline_argument(x [, origin]) describes an array, which must be a contiguous `target`, or
  ! copies a scalar. `origin` is the number of elements before the domain along i, j and k.
  type :: halocline_argument
    private
    type(c_ptr) :: data
    integer(c_int32_t) :: type, rank
    integer(c_int64_t) :: bits, shape(max_rank), origin(3)
    logical :: has_origin, is_contiguous
  end type

  interface halocline_argument
    module procedure of_bool, of_i8, of_i16, of_i32, of_i64, of_f32, of_f64
  end interface

  type, bind(c) :: c_argument
    type(c_ptr) :: data
    integer(c_int32_t) :: type, rank
    type(c_ptr) :: shape, strides, origin
  end type

  abstract interface
    integer(c_int) function c_reader(stencil, source, options) bind(c)
      import
      type(c_ptr), intent(out) :: stencil
      character(kind=c_char), intent(in) :: source(*), options(*)
    end function
  end interface
  procedure(c_reader), bind(c, name="halocline_open") :: c_open
  procedure(c_reader), bind(c, name="halocline_parse") :: c_parse

  interface
    integer(c_int) function c_halo(stencil, domain, field, below, above) &
        bind(c, name="halocline_halo")
      import
      type(c_ptr), value :: stencil
      integer(c_int64_t), intent(in) :: domain(3)
      character(kind=c_char), intent(in) :: field(*)
      integer(c_int64_t), intent(inout) :: below(3), above(3)
    end function

    integer(c_int) function c_launch(stencil, domain, part, arguments, count, stream) &
        bind(c, name="halocline_launch")
      import
      type(c_ptr), value :: stencil
      integer(c_int64_t), intent(in) :: domain(3), part(6)
      type(c_argument), intent(in) :: arguments(*)
      integer(c_int32_t), value :: count
      integer(c_intptr_t), value :: stream
    end function

    integer(c_int) function c_compile(stencil, domain, part, arguments, count) &
        bind(c, name="halocline_compile")
      import
      type(c_ptr), value :: stencil
      integer(c_int64_t), intent(in) :: domain(3), part(6)
      type(c_argument), intent(in) :: arguments(*)
      integer(c_int32_t), value :: count
    end function

    subroutine c_free(stencil) bind(c, name="halocline_free")
      import
      type(c_ptr), value :: stencil
    end subroutine

    type(c_ptr) function c_error() bind(c, name="halocline_error")
      import
    end function
  end interface

contains

  integer function halocline_open(stencil, path, options) result(status)
    type(halocline_stencil), intent(out) :: stencil
    character(*), intent(in) :: path
    character(*), intent(in), optional :: options
    status = c_open(stencil%handle, c_text(path), c_text(options))
  end function

  integer function halocline_parse(stencil, text, options) result(status)
    type(halocline_stencil), intent(out) :: stencil
    character(*), intent(in) :: text
    character(*), intent(in), optional :: options
    status = c_parse(stencil%handle, c_text(text), c_text(options))
  end function

  integer function halocline_halo(stencil, domain, field, below, above) result(status)
    type(halocline_stencil), intent(in) :: stencil
    integer, intent(in) :: domain(3)
    character(*), intent(in) :: field
    integer, intent(out) :: below(3), above(3)
    integer(c_int64_t) :: c_below(3), c_above(3)
    c_below = 0
    c_above = 0
    status = c_halo(stencil%handle, int(domain, c_int64_t), c_text(field), c_below, c_above)
    below = int(c_below)
    above = int(c_above)
  end function

  ! It stores the points from `begin` up to but not including `end`; by default, all.
  integer function halocline_launch(stencil, domain, arguments, begin, end, stream) result(status)
    type(halocline_stencil), intent(in) :: stencil
    integer, intent(in) :: domain(3)
    type(halocline_argument), intent(in), target :: arguments(:)
    integer, intent(in), optional :: begin(3), end(3)
    integer(c_intptr_t), intent(in), optional :: stream
    integer(c_intptr_t) :: c_stream
    c_stream = 0
    if (present(stream)) c_stream = stream
    status = c_launch(stencil%handle, int(domain, c_int64_t), c_part(domain, begin, end), &
                      c_arguments(arguments), size(arguments, kind=c_int32_t), c_stream)
  end function

  integer function halocline_compile(stencil, domain, arguments, begin, end) result(status)
    type(halocline_stencil), intent(in) :: stencil
    integer, intent(in) :: domain(3)
    type(halocline_argument), intent(in), target :: arguments(:)
    integer, intent(in), optional :: begin(3), end(3)
    status = c_compile(stencil%handle, int(domain, c_int64_t), c_part(domain, begin, end), &
                       c_arguments(arguments), size(arguments, kind=c_int32_t))
  end function

  subroutine halocline_free(stencil)
    type(halocline_stencil), intent(inout) :: stencil
    call c_free(stencil%handle)
    stencil%handle = c_null_ptr
  end subroutine

  function halocline_error() result(text)
    character(:), allocatable :: text
    character(kind=c_char), pointer :: letters(:)
    integer :: length
    call c_f_pointer(c_error(), letters, [huge(0)])
    length = 0
    do while (letters(length + 1) /= c_null_char)
      length = length + 1
    end do
    allocate(character(length) :: text)
    text = transfer(letters(:length), text)
  end function

  function c_text(text)
    character(*), intent(in), optional :: text
    character(:), allocatable :: c_text
    c_text = c_null_char
    if (present(text)) c_text = trim(text) // c_null_char
  end function

  function c_part(domain, begin, end)
    integer, intent(in) :: domain(3)
    integer, intent(in), optional :: begin(3), end(3)
    integer(c_int64_t) :: c_part(6)
    c_part = [0, 0, 0, domain]
    if (present(begin)) c_part(1:3) = begin
    if (present(end)) c_part(4:6) = end
  end function

  ! An array that is not contiguous gets no shape, for which the library refuses it.
  function c_arguments(arguments)
    type(halocline_argument), intent(in), target :: arguments(:)
    type(c_argument) :: c_arguments(size(arguments))
    integer :: n
    do n = 1, size(arguments)
      associate (from => arguments(n), to => c_arguments(n))
        to = c_argument(from%data, from%type, from%rank, c_null_ptr, c_null_ptr, c_null_ptr)
        if (from%rank == 0) to%data = c_loc(from%bits)
        if (from%is_contiguous) to%shape = c_loc(from%shape)
        if (from%has_origin) to%origin = c_loc(from%origin)
      end associate
    end do
  end function

  type(halocline_argument) function described(x, type, bytes, origin) result(argument)
    type(*), intent(in), target :: x(..)
    integer, intent(in) :: type, bytes
    integer, intent(in), optional :: origin(3)
    integer(c_int8_t), pointer :: scalar(:)
    integer(c_int8_t) :: word(8)
    argument%type = type
    argument%rank = rank(x)
    argument%shape(:rank(x)) = shape(x, c_int64_t)
    argument%is_contiguous = is_contiguous(x)
    argument%has_origin = present(origin)
    if (present(origin)) argument%origin = origin
    argument%data = c_null_ptr
    if (argument%is_contiguous) argument%data = c_loc(x)
    if (rank(x) > 0) return
    ! A scalar may be an expression, which is gone by the launch.
    call c_f_pointer(argument%data, scalar, [bytes])
    word = 0
    word(:bytes) = scalar
    argument%bits = transfer(word, argument%bits)
  end function

  type(halocline_argument) function of_bool(x, origin) result(argument)
    logical(c_bool), intent(in), target :: x(..)
    integer, intent(in), optional :: origin(3)
    argument = described(x, bool, storage_size(x) / 8, origin)
  end function

  type(halocline_argument) function of_i8(x, origin) result(argument)
    integer(c_int8_t), intent(in), target :: x(..)
    integer, intent(in), optional :: origin(3)
    argument = described(x, i8, storage_size(x) / 8, origin)
  end function

  type(halocline_argument) function of_i16(x, origin) result(argument)
    integer(c_int16_t), intent(in), target :: x(..)
    integer, intent(in), optional :: origin(3)
    argument = described(x, i16, storage_size(x) / 8, origin)
  end function

  type(halocline_argument) function of_i32(x, origin) result(argument)
    integer(c_int32_t), intent(in), target :: x(..)
    integer, intent(in), optional :: origin(3)
    argument = described(x, i32, storage_size(x) / 8, origin)
  end function

  type(halocline_argument) function of_i64(x, origin) result(argument)
    integer(c_int64_t), intent(in), target :: x(..)
    integer, intent(in), optional :: origin(3)
    argument = described(x, i64, storage_size(x) / 8, origin)
  end function

  type(halocline_argument) function of_f32(x, origin) result(argument)
    real(c_float), intent(in), target :: x(..)
    integer, intent(in), optional :: origin(3)
    argument = described(x, f32, storage_size(x) / 8, origin)
  end function

  type(halocline_argument) function of_f64(x, origin) result(argument)
    real(c_double), intent(in), target :: x(..)
    integer, intent(in), optional :: origin(3)
    argument = described(x, f64, storage_size(x) / 8, origin)
  end function

end module
