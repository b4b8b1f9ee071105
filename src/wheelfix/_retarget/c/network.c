/* The fortified conversions of internet addresses. */
#include "shim.h"

#include <arpa/inet.h>

extern void __chk_fail(void) __attribute__((noreturn));

const char *wheelfix___inet_ntop_chk(int family, const void *address, char *text, socklen_t size, size_t room)
{
    if (size > room)
        __chk_fail();
    return inet_ntop(family, address, text, size);
}

int wheelfix___inet_pton_chk(int family, const char *text, void *address, size_t room)
{
    if (room < (family == AF_INET ? sizeof(struct in_addr) : family == AF_INET6 ? sizeof(struct in6_addr) : 0))
        __chk_fail();
    return inet_pton(family, text, address);
}
