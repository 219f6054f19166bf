#include "decider.h"

#define INTERFACE_VERSION 1

static decider *start(const insitu_tune_options *o, int ranks, reply *out)
{
    decider *self =
        python_create(out, "insitu_tune.runtime.embedded", "Decider", "(i)", INTERFACE_VERSION);
    if (!self)
        return NULL;
    for (const insitu_tune_knob *knob = o->knobs; knob < o->knobs + o->knob_count; ++knob)
        for (int n = 0; n < knob->count || n == 0; ++n)
            python_call(self, out, "list_value", "(yiL)", knob->name, knob->count > 0,
                        (long long)(knob->count ? knob->values[n] : 0));
    python_call(self, out, "start", "(yyyiiiii)", o->model, o->log, o->kernel, ranks, o->oracle,
                o->learn, o->strict, o->seed);
    if (!out->status)
        return self;
    decider_close(self, &(reply){0});
    return NULL;
}

decider *decider_start(const insitu_tune_options *options, int ranks, reply *out)
{
    signal_handlers handlers;
    save_handlers(&handlers);
    decider *self = start(options, ranks, out);
    restore_handlers(&handlers);
    return self;
}

void decider_choose(decider *self, const insitu_tune_workload *workload, reply *out)
{
    const insitu_tune_workload none = {0}, *w = workload ? workload : &none;
    python_call(self, out, "choose", "(iLLiyyd)", workload != NULL, (long long)w->particles,
                (long long)w->steps, w->seeding, w->flow_field, w->name, w->imbalance);
}

void decider_finish(decider *self, const part *job, int busiest, reply *out)
{
    python_call(self, out, "finish", "(ddidi)", job->seconds, job->work, job->failed != 0,
                job->idle, busiest);
}

void decider_summary(decider *self, reply *out) { python_call(self, out, "summary", "()"); }

void decider_close(decider *self, reply *out)
{
    python_call(self, out, "close", "()");
    python_release(self);
}
