// Assertion macros. On failure they print the line and the library's last error, and exit.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) \
    ((condition) ? (void)0 \
                 : (fprintf(stderr, "%s:%d: %s\nlast error: %s\n", __FILE__, __LINE__, #condition, \
                            LAST_ERROR()), \
                    exit(1)))

#define DONE(call) EXPECT((call) == 0)
#define REFUSED(call, phrase) EXPECT((call) != 0 && strstr(LAST_ERROR(), phrase))
