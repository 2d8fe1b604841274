// Names that C or Fortran cannot take as they are.

!field = !stencil.field<[0,4]xf64>

func.func @"Odd name */ \22\0A#error"(
    %a: !field {stencil.name = "T"}, %b: !field {stencil.name = "t"},
    %c: f64 {stencil.name = "int"}, %d: i8 {stencil.name = "errno"},
    %e: index {stencil.name = "shape"}, %f: f32 {stencil.name = "x); abort(); (\0A! %s\22"},
    %g: i16 {stencil.name = "stream"}, %h: i32 {stencil.name = "9_größe"},
    %i: i1 {stencil.name = "NULL"}, %j: f64 {stencil.name = "odd"},
    %m: f64 {stencil.name = "c_long"}, %n: i16 {stencil.name = "c_short"},
    %o: i64 {stencil.name = "c_size_t"}, %p: !field {stencil.name = "c_null_ptr"},
    %q: f64 {stencil.name = "c_double"}, %r: f64 {stencil.name = "c_associated"},
    %k: !field {stencil.name = "a_name_that_is_longer_than_the_sixty_three_characters_of_fortran_1"},
    %l: !field {stencil.name = "a_name_that_is_longer_than_the_sixty_three_characters_of_fortran_2"}) {
  %values = stencil.load %a : !field -> !stencil.temp<?xf64>
  stencil.store %values to %b(<[0], [4]>) : !stencil.temp<?xf64> to !field
  return
}
