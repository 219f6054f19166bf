/* The baseline, worked out without Python: it is what every rank gets if Python cannot start. */
#include "knobs.h"

#include <string.h>

static int lists(const insitu_tune_knob *knob, int64_t value)
{
    for (int n = 0; n < knob->count; ++n)
        if (knob->values[n] == value)
            return 1;
    return 0;
}

static int64_t *built_in(const char *name, insitu_tune_settings *settings)
{
    return !strcmp(name, "batch_size")    ? &settings->batch_size
           : !strcmp(name, "delay_send")  ? &settings->delay_send
           : !strcmp(name, "launch_size") ? &settings->launch_size
                                          : NULL;
}

int find_baseline(const insitu_tune_options *options, reply *out)
{
    const int bad = INSITU_TUNE_ERROR_INPUT;
    int extras = 0;
    *out = (reply){.settings = {.delay_send = 1}};
    if (options->oracle != 1 && options->oracle != 2)
        return set_error(out, bad, "oracle must be 1 or 2, not %d; start from "
                         "insitu_tune_default_options()", options->oracle);
    if (options->seed < 0 || options->knob_count < 0 || (options->knob_count && !options->knobs))
        return set_error(out, bad, "the seed or the knob count is negative, or knobs is null");
    for (int k = 0; k < options->knob_count; ++k) {
        const insitu_tune_knob *knob = &options->knobs[k];
        if (!knob->name || knob->count < 0 || (knob->count && !knob->values))
            return set_error(out, bad, "knob %d lacks its name or its values", k);
        for (int other = 0; other < k; ++other)
            if (!strcmp(options->knobs[other].name, knob->name))
                return set_error(out, bad, "the knob '%s' is given twice", knob->name);
        int64_t *setting = built_in(knob->name, &out->settings);
        if (!setting) {
            if (!knob->count)
                return set_error(out, bad, "the knob '%s' needs a value or more", knob->name);
            if (extras == INSITU_TUNE_MAX_EXTRA)
                return set_error(out, bad, "at most %d knobs can be your own", extras);
            out->settings.extra[extras++] = knob->values[0];
            continue;
        }
        for (int n = 0; n < knob->count; ++n)
            if (knob->values[n] < 0 || (setting == &out->settings.delay_send && knob->values[n] > 1))
                return set_error(out, bad, "%s cannot be %lld", knob->name,
                                 (long long)knob->values[n]);
        if (knob->count && !lists(knob, *setting))
            *setting = knob->values[0];
    }
    return INSITU_TUNE_OK;
}
