// Runs a .plait file, with no compiler and no Python on the machine:
//   run_artifact MODEL.plait INPUTS.safetensors OUTPUTS.safetensors
#include <plait/plait.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(plait_status status) {
  if (status == PLAIT_OK) return;
  fprintf(stderr, "%s\n", plait_last_error());
  exit(1);
}

static plait_tensor find(const plait_tensor_file* file, const char* wanted) {
  size_t count = 0;
  check(plait_tensor_file_count(file, &count));
  for (size_t i = 0; i < count; ++i) {
    const char* name = NULL;
    plait_tensor tensor;
    check(plait_tensor_file_get(file, i, &name, &tensor));
    if (strcmp(name, wanted) == 0) return tensor;
  }
  fprintf(stderr, "the inputs lack '%s'\n", wanted);
  exit(1);
}

static plait_tensor allocate(const plait_port* port) {
  plait_tensor tensor = port->tensor;
  check(plait_device_allocate("cpu", tensor.bytes, &tensor.data));
  return tensor;
}

int main(int argc, char** argv) {
  if (argc != 4) {
    fprintf(stderr, "usage: %s MODEL.plait INPUTS.safetensors OUTPUTS.safetensors\n", argv[0]);
    return 2;
  }
  plait_plan *model = NULL, *plan = NULL;
  plait_tensor_file* file = NULL;
  plait_plan_info info;
  check(plait_plan_load(argv[1], NULL, &model));
  check(plait_plan_get_info(model, &info));
  check(plait_tensor_file_load(argv[2], &file));

  const size_t input_count = info.input_count, count = input_count + info.output_count;
  plait_tensor* tensors = calloc(count, sizeof *tensors);
  const char** names = (const char**)calloc(count, sizeof *names);
  if (!tensors || !names) exit(1);
  for (size_t i = 0; i < input_count; ++i) tensors[i] = find(file, info.inputs[i].name);

  // The inputs' shapes give the values of any named dimensions, and so the outputs' shapes.
  check(plait_plan_bind_inputs(model, tensors, input_count, NULL, &plan));
  check(plait_plan_get_info(plan, &info));
  for (size_t i = 0; i < count; ++i) {
    const plait_port* port = i < input_count ? &info.inputs[i] : &info.outputs[i - input_count];
    const plait_tensor own = allocate(port);  // With the strides that the plan expects.
    if (i < input_count) check(plait_tensor_copy(&tensors[i], &own));
    tensors[i] = own;
    names[i] = port->name;
  }

  plait_tensor* outputs = tensors + input_count;
  check(plait_execute(plan, tensors, input_count, outputs, info.output_count, NULL));
  check(plait_tensor_file_save(argv[3], names + input_count, outputs, info.output_count));

  for (size_t i = 0; i < count; ++i) check(plait_device_free("cpu", tensors[i].data));
  free(tensors);
  free((void*)names);
  plait_tensor_file_destroy(file);
  plait_plan_destroy(plan);
  plait_plan_destroy(model);
  return 0;
}
