#include "base/text.h"
#include "base/clock.h"
#include "base/error.h"
#include "unit/unit.h"

#include <string.h>

#define REPLACED "\xEF\xBF\xBD"

TEST(repair_replaces_each_maximal_invalid_run)
{
    static const struct {
        const char *bytes, *want;
    } cases[] = {
        { "a€😀", "a€😀" },
        { "\xFF", REPLACED },
        { "\xE2\x82z", REPLACED "z" },
        { "\xF0\x9F\x98", REPLACED },
        { "\xC0\x80", REPLACED REPLACED },
        { "\xED\xA0\x80", REPLACED REPLACED REPLACED },
        { "\xF4\x90\x80", REPLACED REPLACED REPLACED },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        scoped_buffer struct buffer out = BUFFER(64);
        assert_int_equal(utf8_append_repaired(&out, slice_of(cases[i].bytes)), 0);
        assert_string_equal(buffer_text(&out), cases[i].want);
    }
}

TEST(only_a_character_that_can_be_completed_is_held_back)
{
    assert_int_equal(utf8_incomplete_tail(slice_of("a\xF0\x9F\x98")), 3);
    assert_int_equal(utf8_incomplete_tail(slice_of("€\xE2")), 1);
    assert_int_equal(utf8_incomplete_tail(slice_of("€")), 0);
    assert_int_equal(utf8_incomplete_tail(slice_of("\xED\xA0")), 0);
}

TEST(copying_cuts_between_characters)
{
    char out[5];
    text_copy(out, sizeof out, "ab€");
    assert_string_equal(out, "ab");
}

TEST(base64_matches_rfc_4648)
{
    static const char *const encoded[] = { "", "Zg==", "Zm8=", "Zm9v", "Zm9vYg==", "Zm9vYmE=" };
    for (size_t i = 0; i < COUNT_OF(encoded); i++) {
        scoped_buffer struct buffer text = BUFFER(8), bytes = BUFFER(i);
        assert_int_equal(base64_encode(&text, (struct slice){ "fooba", i }), 0);
        assert_string_equal(buffer_text(&text), encoded[i]);
        assert_int_equal(base64_decode(&bytes, slice_of(encoded[i])), 0);
        assert_int_equal(bytes.size, i);
        assert_memory_equal(buffer_text(&bytes), "fooba", i);
    }
}

TEST(broken_encodings_are_refused)
{
    scoped_buffer struct buffer out = BUFFER(64);
    assert_int_equal(base64_decode(&out, slice_of("Z")), -EINVAL);
    assert_int_equal(base64_decode(&out, slice_of("Zg==Zg==")), -EINVAL);
    assert_int_equal(percent_decode(&out, slice_of("%4")), -EINVAL);
    assert_int_equal(percent_decode(&out, slice_of("%+4")), -EINVAL);
}

TEST(a_buffer_stops_at_its_ceiling_and_remembers)
{
    scoped_buffer struct buffer out = BUFFER(4);
    assert_int_equal(buffer_append_text(&out, "abc"), 0);
    assert_int_equal(buffer_printf(&out, "%d", 12), -E2BIG);
    assert_int_equal(buffer_append_text(&out, "d"), 0);
    assert_string_equal(buffer_text(&out), "abcd");
    assert_int_equal(out.failure, -E2BIG);
}

TEST(numbers_are_whole_texts)
{
    int64_t integer;
    double number;
    assert_int_equal(text_to_integer("12 ", &integer), -EINVAL);
    assert_int_equal(text_to_integer("9223372036854775808", &integer), -ERANGE);
    assert_int_equal(text_to_number("nan", &number), -EINVAL);
    assert_int_equal(text_to_number("1e999", &number), -ERANGE);
}

static const char *nearest(const char *typed)
{
    static const char *const known[] = { "code", "compile_timeout_seconds", "timeout_seconds" };
    struct suggestion suggestion = { .typed = typed };
    for (size_t i = 0; i < COUNT_OF(known); i++)
        suggestion_offer(&suggestion, known[i]);
    return suggestion.best;
}

TEST(suggestions_are_near_or_absent)
{
    assert_string_equal(nearest("timeout"), "timeout_seconds");
    assert_string_equal(nearest("timeoutSeconds"), "timeout_seconds");
    assert_string_equal(nearest("cdoe"), "code");
    assert_null(nearest("banana"));
}

TEST(timestamps_keep_their_moment)
{
    int64_t ms;
    char text[TIMESTAMP_SIZE];
    assert_int_equal(timestamp_parse("2026-03-01T01:30:00.25+02:00", &ms), 0);
    assert_string_equal(timestamp_format(ms, text), "2026-02-28T23:30:00.250Z");
    assert_int_equal(timestamp_parse("2026-03-01T01:30:00", &ms), -EINVAL);
}

TEST(an_error_gathers_context)
{
    struct error err;
    assert_int_equal(error_set(&err, ENOENT, "open %s", "\xFF"), -ENOENT);
    assert_int_equal(error_wrap(&err, "load"), -ENOENT);
    assert_string_equal(err.message, "load: open " REPLACED ": No such file or directory");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(repair_replaces_each_maximal_invalid_run),
        cmocka_unit_test(only_a_character_that_can_be_completed_is_held_back),
        cmocka_unit_test(copying_cuts_between_characters),
        cmocka_unit_test(base64_matches_rfc_4648),
        cmocka_unit_test(broken_encodings_are_refused),
        cmocka_unit_test(a_buffer_stops_at_its_ceiling_and_remembers),
        cmocka_unit_test(numbers_are_whole_texts),
        cmocka_unit_test(suggestions_are_near_or_absent),
        cmocka_unit_test(timestamps_keep_their_moment),
        cmocka_unit_test(an_error_gathers_context),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
