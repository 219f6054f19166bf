/* Python is loaded at run time, not linked: so only the ranks that need it map it, a simulation
 * starts on a node that lacks it, and a host that has an interpreter does not get a second one. */
#define _GNU_SOURCE
#include <Python.h>

#include "embedding.h"

#include <dlfcn.h>
#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>

/* These are alike in every Python 3, so they suit a host's interpreter of another version. */
#define STABLE_FUNCTIONS(F)                                                                      \
    F(Py_IsInitialized) F(Py_GetVersion) F(Py_DecRef) F(PyGILState_Ensure) F(PyGILState_Release) \
    F(PyEval_SaveThread) F(PyImport_ImportModule) F(PyObject_GetAttrString)                      \
    F(PyObject_CallObject) F(Py_VaBuildValue) F(PyObject_Str) F(PyUnicode_AsUTF8String)          \
    F(PyBytes_AsString) F(PyBytes_Size) F(PyErr_Fetch) F(PyErr_NormalizeException) F(PyErr_Clear)
#define STARTING_FUNCTIONS(F)                                                                    \
    F(PyPreConfig_InitPythonConfig) F(Py_PreInitialize) F(PyConfig_InitPythonConfig)             \
    F(PyConfig_SetBytesString) F(Py_InitializeFromConfig) F(PyConfig_Clear) F(PyStatus_Exception)
#define DECLARE(name) __typeof__(name) *name;
#define RESOLVE(name) &&(*(void **)&py.name = dlsym(library, #name))

static struct {
    STABLE_FUNCTIONS(DECLARE)
    STARTING_FUNCTIONS(DECLARE)
} py;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static reply start_up; /* why there is no Python, if there is none */

/* What the simulation has set up for itself, and that would be fatal inside Python or numpy. */
typedef struct {
    fenv_t floating_point;
    sigset_t mask, held;
} shelter;

static void enter(shelter *saved)
{
    fegetenv(&saved->floating_point);
    fesetenv(FE_DFL_ENV);
    /* A failed write to the log raises these. Python would ignore them, but that is for life. */
    sigemptyset(&saved->held);
    sigaddset(&saved->held, SIGPIPE);
    sigaddset(&saved->held, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &saved->held, &saved->mask);
}

static void leave(const shelter *saved)
{
    sigset_t pending;
    const int held[] = {SIGPIPE, SIGXFSZ};
    sigpending(&pending);
    for (int n = 0; n < 2; ++n)
        if (sigismember(&pending, held[n]) && !sigismember(&saved->mask, held[n])) {
            sigset_t one;
            int taken;
            sigemptyset(&one);
            sigaddset(&one, held[n]);
            sigwait(&one, &taken);
        }
    pthread_sigmask(SIG_SETMASK, &saved->mask, NULL);
    fesetenv(&saved->floating_point);
}

static const char *from_environment(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

/* Unlike Py_Initialize, this reports a failure instead of ending the process. */
static void initialise(int hosted)
{
    PyPreConfig first;
    PyConfig config;
    py.PyPreConfig_InitPythonConfig(&first);
    first.configure_locale = 0;
    first.utf8_mode = 1;
    PyStatus status = py.Py_PreInitialize(&first);
    if (!py.PyStatus_Exception(status)) {
        py.PyConfig_InitPythonConfig(&config);
        config.install_signal_handlers = config.configure_c_stdio = config.parse_argv = 0;
        config.faulthandler = 0;
        /* From its executable, Python finds the virtual environment that holds insitu_tune. */
        const char *program = from_environment("INSITU_TUNE_PYTHON", PYTHON_EXECUTABLE);
        status = py.PyConfig_SetBytesString(&config, &config.program_name, program);
        if (!py.PyStatus_Exception(status))
            status = py.Py_InitializeFromConfig(&config);
        py.PyConfig_Clear(&config);
    }
    if (py.PyStatus_Exception(status))
        set_error(&start_up, INSITU_TUNE_ERROR_PYTHON, "Python cannot start: %s",
                  status.err_msg ? status.err_msg : "it gave no reason");
    else if (!hosted) /* a host that starts using Python later, as Ascent does, expects the lock */
        py.PyEval_SaveThread();
}

static void find_python(void)
{
    const char *path = from_environment("INSITU_TUNE_LIBPYTHON", PYTHON_LIBRARY);
    const int hosted = dlsym(RTLD_DEFAULT, "Py_IsInitialized") != NULL;
    /* Global, because extension modules take Python's symbols from the process. */
    void *library = hosted ? RTLD_DEFAULT : dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    if (!((hosted || library) STABLE_FUNCTIONS(RESOLVE))) {
        set_error(&start_up, INSITU_TUNE_ERROR_PYTHON, "Python cannot be loaded: %s", dlerror());
        return;
    }
    if (py.Py_IsInitialized())
        return;
    int major = 0, minor = 0;
    sscanf(py.Py_GetVersion(), "%d.%d", &major, &minor);
    if (major == PY_MAJOR_VERSION && minor == PY_MINOR_VERSION STARTING_FUNCTIONS(RESOLVE))
        initialise(hosted);
    else
        set_error(&start_up, INSITU_TUNE_ERROR_PYTHON,
                  "Python is %d.%d, but this library was built for " PY_VERSION, major, minor);
}

static int take_exception(reply *out)
{
    PyObject *type, *value, *traceback;
    py.PyErr_Fetch(&type, &value, &traceback);
    py.PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *text = value ? py.PyObject_Str(value) : NULL;
    PyObject *bytes = text ? py.PyUnicode_AsUTF8String(text) : NULL;
    set_error(out, INSITU_TUNE_ERROR_PYTHON, "insitu_tune failed in Python: %s",
              bytes ? py.PyBytes_AsString(bytes) : "it gave no reason");
    PyObject *objects[] = {type, value, traceback, text, bytes};
    for (int n = 0; n < 5; ++n)
        py.Py_DecRef(objects[n]);
    py.PyErr_Clear();
    return INSITU_TUNE_ERROR_PYTHON;
}

/* Returns a new reference, or NULL with an exception set. */
static PyObject *call_method(PyObject *owner, const char *name, const char *format, va_list values)
{
    PyObject *method = owner ? py.PyObject_GetAttrString(owner, name) : NULL;
    PyObject *arguments = method ? py.Py_VaBuildValue(format, values) : NULL;
    PyObject *result = arguments ? py.PyObject_CallObject(method, arguments) : NULL;
    py.Py_DecRef(method);
    py.Py_DecRef(arguments);
    return result;
}

static int is_shut_down(reply *error)
{
    return !py.Py_IsInitialized() &&
           set_error(error, INSITU_TUNE_ERROR_PYTHON, "the host has shut Python down");
}

python_object *python_create(reply *error, const char *module, const char *name,
                             const char *format, ...)
{
    shelter saved;
    PyObject *self = NULL;
    enter(&saved);
    pthread_once(&once, find_python);
    if (start_up.status)
        *error = start_up;
    else if (!is_shut_down(error)) {
        const PyGILState_STATE lock = py.PyGILState_Ensure();
        PyObject *owner = py.PyImport_ImportModule(module);
        va_list values;
        va_start(values, format);
        if (!(self = call_method(owner, name, format, values)))
            take_exception(error);
        va_end(values);
        py.Py_DecRef(owner);
        py.PyGILState_Release(lock);
    }
    leave(&saved);
    return (python_object *)self;
}

void python_call(python_object *self, reply *out, const char *name, const char *format, ...)
{
    if (is_shut_down(out))
        return;
    shelter saved;
    enter(&saved);
    const PyGILState_STATE lock = py.PyGILState_Ensure();
    va_list values;
    va_start(values, format);
    PyObject *result = call_method((PyObject *)self, name, format, values);
    va_end(values);
    if (!result || py.PyBytes_Size(result) != sizeof *out)
        take_exception(out);
    else
        memcpy(out, py.PyBytes_AsString(result), sizeof *out);
    py.Py_DecRef(result);
    py.PyGILState_Release(lock);
    leave(&saved);
}

void python_release(python_object *self)
{
    if (!self || !py.Py_IsInitialized())
        return;
    shelter saved;
    enter(&saved);
    const PyGILState_STATE lock = py.PyGILState_Ensure();
    py.Py_DecRef((PyObject *)self);
    py.PyGILState_Release(lock);
    leave(&saved);
}

void save_handlers(signal_handlers *saved)
{
    for (int n = 1; n < NSIG; ++n)
        saved->known[n] = sigaction(n, NULL, &saved->actions[n]) == 0;
}

void restore_handlers(const signal_handlers *saved)
{
    for (int n = 1; n < NSIG; ++n) {
        struct sigaction now;
        const struct sigaction *before = &saved->actions[n];
        if (saved->known[n] && !sigaction(n, NULL, &now) && now.sa_handler != before->sa_handler)
            sigaction(n, before, NULL);
    }
}
