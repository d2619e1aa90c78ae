#include "ridgeline/report/devices.hpp"

#include "ridgeline/cli/command.hpp"

namespace ridgeline::cli {

Command devices_command() {
  return {"devices",
          "List the device catalogue, or show one device with its sources",
          {{"NAME", "", "A device's name, or a device file"}},
          [](const Arguments& arguments) {
            if (!arguments.has("NAME"))
              return render(device_catalogue(), arguments.format, arguments.colour);
            return render(find_device(arguments.text("NAME")), arguments.format, arguments.colour);
          }};
}

}  // namespace ridgeline::cli
