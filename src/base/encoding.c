#include "base/error.h"
#include "base/text.h"

#include <ctype.h>
#include <string.h>

int base64_encode(struct buffer *out, struct slice bytes)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t size = (bytes.size + 2) / 3 * 4;
    TRY(buffer_reserve(out, size));

    char *next = out->data + out->size;
    for (size_t at = 0; at < bytes.size; at += 3) {
        size_t count = MIN(bytes.size - at, 3);
        uint32_t group = 0;
        for (size_t i = 0; i < count; i++)
            group |= (uint32_t)(unsigned char)bytes.data[at + i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++)
            *next++ = (char)(i <= count ? digits[group >> (18 - 6 * i) & 63] : '=');
    }
    buffer_resize(out, out->size + size);
    return 0;
}

static int base64_value(char digit)
{
    if (digit >= 'A' && digit <= 'Z')
        return digit - 'A';
    if (digit >= 'a' && digit <= 'z')
        return digit - 'a' + 26;
    if (digit >= '0' && digit <= '9')
        return digit - '0' + 52;
    if (digit == '+' || digit == '-')
        return 62;
    return digit == '/' || digit == '_' ? 63 : -1;
}

static struct slice without_padding(struct slice text)
{
    text = slice_trim(text);
    for (int i = 0; i < 2 && text.size > 0 && text.data[text.size - 1] == '='; i++)
        text.size--;
    return text;
}

int base64_decode(struct buffer *out, struct slice text)
{
    text = without_padding(text);
    size_t digits = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (base64_value(text.data[i]) >= 0)
            digits++;
        else if (text.data[i] != '\r' && text.data[i] != '\n')
            return -EINVAL;
    }
    if (digits % 4 == 1)
        return -EINVAL;
    TRY(buffer_reserve(out, digits * 3 / 4));

    size_t size = out->size;
    unsigned held = 0, bits = 0;
    for (size_t i = 0; i < text.size; i++) {
        int value = base64_value(text.data[i]);
        if (value < 0)
            continue;
        held = (held << 6 | (unsigned)value) & 0xFFFF;
        bits += 6;
        if (bits >= 8) {
            bits -= 8;
            out->data[size++] = (char)(held >> bits);
        }
    }
    buffer_resize(out, size);
    return 0;
}

char *hex_encode(const void *bytes, size_t size, char *out)
{
    static const char digits[] = "0123456789abcdef";
    const unsigned char *from = bytes;
    for (size_t i = 0; i < size; i++) {
        out[2 * i] = digits[from[i] >> 4];
        out[2 * i + 1] = digits[from[i] & 15];
    }
    out[2 * size] = '\0';
    return out;
}

int percent_encode(struct buffer *out, struct slice bytes)
{
    for (size_t i = 0; i < bytes.size; i++) {
        unsigned char byte = (unsigned char)bytes.data[i];
        bool unreserved = byte != 0 && byte < 0x80 && (isalnum(byte) || strchr("-._~", byte));
        TRY(unreserved ? buffer_append(out, &byte, 1) : buffer_printf(out, "%%%02X", byte));
    }
    return 0;
}

int percent_decode(struct buffer *out, struct slice text)
{
    for (size_t i = 0; i < text.size; i++) {
        char byte = text.data[i];
        if (byte == '%') {
            if (text.size - i < 3)
                return -EINVAL;
            char digits[] = { text.data[i + 1], text.data[i + 2], '\0' };
            if (!isxdigit((unsigned char)digits[0]) || !isxdigit((unsigned char)digits[1]))
                return -EINVAL;
            byte = (char)strtol(digits, NULL, 16);
            i += 2;
        }
        TRY(buffer_append(out, &byte, 1));
    }
    return 0;
}
